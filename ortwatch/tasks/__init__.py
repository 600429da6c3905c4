"""The steps of a run, a matrix and a bisection as plain functions, and their parts. A flow makes each step a task."""
