"""The Prefect flows. `chain` is their body and imports no Prefect, so that `--direct` can call it."""
