"""Start Docker and Podman images."""
