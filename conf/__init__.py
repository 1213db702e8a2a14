"""Hydra configuration, installed as `flockwise.conf`."""
