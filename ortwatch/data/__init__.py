"""The files that ortwatch reads and writes: suites, models, tensors, logs, exports and its own tables."""
