"""Adapters that expose a task through the interface of another library."""
