"""Derive each track's state from its runs and decisions, and show the history as one HTML page."""
