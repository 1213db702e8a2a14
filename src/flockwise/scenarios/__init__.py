"""The tasks: initial conditions, observations, costs and metrics."""
