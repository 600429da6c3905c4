"""Export a history, and import one or older measurements."""
