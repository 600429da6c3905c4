"""Show runs to people and programs."""
