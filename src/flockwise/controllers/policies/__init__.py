"""The learned architectures and their layers."""
