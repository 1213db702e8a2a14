"""The simulation that all tasks share: state, dynamics, limits, sensors and agent lifecycle."""
