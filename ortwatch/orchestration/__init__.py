"""Prefect's server and client, deployments, announcements of rebuilds, and the host's lock."""
