"""The classical (not learned) controllers."""
