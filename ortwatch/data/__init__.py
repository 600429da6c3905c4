"""Read and write ortwatch's files: suites, models, tensors, logs, exports and its own tables."""
