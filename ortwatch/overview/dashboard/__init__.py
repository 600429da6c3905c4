"""Serve the HTML report from a live history, and link to its runs."""
