"""The steps of a run, as plain functions. The flow makes each a Prefect task."""
