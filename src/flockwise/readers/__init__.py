"""Readers of CSV and YAML input files: layouts, goals and maps."""
