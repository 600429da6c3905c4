"""The Prefect flows and tasks. `pipeline` is their body and imports no Prefect, so that `--direct` can call it."""
