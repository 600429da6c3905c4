"""The links between a target and its GPU, one module a link, in the order in which they can break."""
