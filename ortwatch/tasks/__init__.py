"""The tasks that Prefect shows, one module each. They are plain functions, so `--direct` runs them without Prefect."""
