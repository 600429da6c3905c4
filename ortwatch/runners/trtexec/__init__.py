"""Measure cases with NVIDIA's trtexec."""
