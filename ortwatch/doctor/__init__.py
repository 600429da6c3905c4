"""Say why a target can't use its GPU."""
