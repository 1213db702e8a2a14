"""A scenario and an architecture outside flockwise."""
