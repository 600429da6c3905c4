"""Notify people when a track's state changes."""
