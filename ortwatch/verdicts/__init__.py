"""Turn records into findings and verdicts, without any I/O."""
