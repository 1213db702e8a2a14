"""Process-level services: errors, resource limits, atomic files, signals and progress."""
