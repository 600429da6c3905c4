"""Measure cases with ONNX Runtime, through an agent in the target."""
