"""Suites, model files and input tensors."""
