"""Two scenarios and an architecture outside flockwise."""
