"""Start the agent in a target and talk to it."""
