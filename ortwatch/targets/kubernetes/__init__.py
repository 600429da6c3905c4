"""Measure an image in a pod of a Kubernetes cluster, through the user's kubectl."""
