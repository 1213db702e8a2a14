"""Benchmarks that generate the tables and plots in the docs. Run them from the checkout, through make."""

from pathlib import Path

ROOT_DIRECTORY = Path(__file__).parents[1]
DOCS_DIRECTORY = ROOT_DIRECTORY / "docs"
