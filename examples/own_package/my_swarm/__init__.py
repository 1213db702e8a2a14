"""An example plugin package with two scenarios and an architecture."""
