"""Runs cases on agents: placement, outputs and rounds of timing."""
