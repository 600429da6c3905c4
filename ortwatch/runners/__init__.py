"""Measure cases with ONNX Runtime or trtexec, behind one protocol."""
