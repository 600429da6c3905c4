"""Find why a case got worse: the optimiser, the nodes, a workaround and a reproducer. It never changes a verdict."""
