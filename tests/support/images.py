"""Real containers, made without a registry and kept in a podman storage of the tests' own."""
