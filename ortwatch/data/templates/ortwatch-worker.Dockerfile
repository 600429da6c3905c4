# The image for ortwatch-worker.yaml: ortwatch's own, with kubectl and the files that a run reads.
ARG ORTWATCH_IMAGE=ortwatch
# Keep it within one minor version of the cluster.
ARG KUBECTL_IMAGE=registry.k8s.io/kubectl:v1.34.1

FROM ${KUBECTL_IMAGE} AS kubectl

FROM ${ORTWATCH_IMAGE}
COPY --from=kubectl /bin/kubectl /usr/local/bin/kubectl
# Add any other file that the suite names, such as samples or a model's external data.
@COPIES@
