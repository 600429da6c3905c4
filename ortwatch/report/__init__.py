"""Shows runs to people and programs."""
