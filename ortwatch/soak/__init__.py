"""The soak, and the comparison of two builds on edge inputs."""
