"""Exact neighbour search on the CPU: the same three functions as `tensor_search`."""

from flockwise.ops.numba_nearest import find_nearest_scores, symmetrize_edges
from flockwise.ops.numba_radius import find_edges_within

__all__ = ["find_edges_within", "find_nearest_scores", "symmetrize_edges"]
