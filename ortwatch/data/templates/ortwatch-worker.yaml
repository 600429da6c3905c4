# A Prefect worker that measures images in pods of its own namespace. docs/kubernetes.md has the steps.
# Before `kubectl apply`, name your build of ortwatch-worker.Dockerfile below, and create the Secret `ortwatch`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ortwatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ortwatch}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]  # A WebSocket starts with a GET.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # A Job owns each run's pods, so that the cluster removes them if the worker dies.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ortwatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ortwatch}
subjects: [{kind: ServiceAccount, name: ortwatch}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ortwatch-worker}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: ortwatch-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ortwatch-worker}
    spec:
      serviceAccountName: ortwatch
      enableServiceLinks: false
      shareProcessNamespace: true  # The pod's first process then reaps what a killed run leaves.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: registry.example/team/ortwatch-worker:latest
          command: [prefect, worker, start, --pool=ortwatch, --type=process, --install-policy=never, --limit=1]
          env:
            - name: PREFECT_API_URL
              valueFrom: {secretKeyRef: {name: ortwatch, key: PREFECT_API_URL}}
            - name: ORTWATCH_DB
              valueFrom: {secretKeyRef: {name: ortwatch, key: ORTWATCH_DB}}
            - {name: DO_NOT_TRACK, value: "1"}
          # The Secret's other keys, such as PREFECT_API_AUTH_STRING and ORTWATCH_NOTIFY.
          envFrom: [{secretRef: {name: ortwatch}}]
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/ortwatch}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
