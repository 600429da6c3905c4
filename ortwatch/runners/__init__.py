"""The ways of measuring a case."""
