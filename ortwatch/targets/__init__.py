"""Starts the agent in a target and talks to it."""
