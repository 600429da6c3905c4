"""Talk to an agent over a target's stdin and stdout."""
