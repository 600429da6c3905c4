"""Run one suite on many targets, for `matrix` and `bisect`."""
