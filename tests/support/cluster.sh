#!/bin/bash
# The first process of the test cluster's own network, mount and process namespaces. Everything in them ends with it,
# and it ends when its stdin closes. It runs in the cluster's folder, which has the settings.
set -eu
node=$1 api=$2

ip link set lo up
ip address add "$node/32" dev lo
ip address add "$api/32" dev lo  # There is no kube-proxy, so the API server listens on its Service's address itself.

mount --make-rshared /
for folder in /run /var/lib /var/log; do  # For images and logs, and for what else has a fixed path.
    mount -t tmpfs tmpfs "$folder"
done

# The kubelet would rewrite these settings of the host's kernel, so it sees files that hold what it wants.
for folder in vm kernel; do
    mount --bind "/proc/sys/$folder" "/proc/sys/$folder"
    mount -o remount,bind,ro "/proc/sys/$folder"
done
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=${setting%=*}
    echo "${setting#*=}" > "sysctl-${file#*/}"
    mount --bind "sysctl-${file#*/}" "/proc/sys/$file"
done

start() { "$@" </dev/null >"$1.log" 2>&1 & }

start containerd --config containerd.toml
start docker-registry serve registry.yaml
start etcd --data-dir etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address "$node" \
    --service-cluster-ip-range "${api%.*}.0/24" --tls-cert-file server.crt --tls-private-key-file server.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file server.key --service-account-signing-key-file server.key \
    --kubelet-preferred-address-types InternalIP --disable-admission-plugins TaintNodesByCondition
(
    until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.3; done
    alone=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
    start kube-scheduler "${alone[@]}"
    start kube-controller-manager "${alone[@]}" --root-ca-file server.crt --controllers \
        deployment,replicaset,job,ttl-after-finished,garbagecollector,namespace,serviceaccount,resourcequota,root-ca-cert-publisher
    start kubelet --config kubelet.json --kubeconfig kubeconfig --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet/pki" \
        --node-ip "$node" --hostname-override "$3"
    wait
) &

read -r _ || true
