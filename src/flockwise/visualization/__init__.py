"""Plots and animation."""
