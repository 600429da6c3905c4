"""Pure judging: records in, verdicts out."""
