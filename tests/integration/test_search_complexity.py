"""The neighbour search on large, degenerate swarms, where a quadratic algorithm is infeasible."""

import numpy as np
import pytest
import torch

import flockwise as fw
from flockwise.ops import numba_search, search, tensor_search
from flockwise.ops.grid import Grid


def test_numba_search_handles_a_million_coincident_agents():
    positions = torch.zeros(1, 1_000_000, 2)
    degrees = search.build_nearest_graph(positions, 2).degrees
    assert degrees[[0, 1, 2, -1]].tolist() == [999_999, 999_999, 2, 2]
    with pytest.raises(fw.FlockwiseError, match="past the limit"):
        search.build_radius_graph(positions, 1.0)


@pytest.mark.parametrize("cluster_count", [1, 5], ids=["uniform", "clusters and an outlier"])
def test_tensor_search_compares_a_bounded_number_of_pairs_per_agent(monkeypatch, cluster_count):
    agent_count = 20_000
    pair_counts = []
    original_grid_search = Grid.find_candidates
    original_brute_force = tensor_search._compute_distance_chunks

    def count_grid_pairs(grid, lookup):
        pair_counts.append(int(lookup.counts.sum()))
        return original_grid_search(grid, lookup)

    def count_brute_force_pairs(positions, nodes, candidate_count):
        pair_counts.append(len(nodes) * candidate_count)
        return original_brute_force(positions, nodes, candidate_count)

    monkeypatch.setattr(Grid, original_grid_search.__name__, count_grid_pairs)
    monkeypatch.setattr(tensor_search, original_brute_force.__name__, count_brute_force_pairs)
    monkeypatch.setattr(tensor_search, "CHUNK_PAIRS", 2**20)
    monkeypatch.setattr(tensor_search, "MAX_ALL_PAIRS_AGENTS", 16)
    monkeypatch.setattr(tensor_search, "MAX_BRUTE_FORCE_AGENTS", 16)
    rng = np.random.default_rng(0)
    positions = rng.random((1, agent_count, 2)) + 100 * rng.integers(cluster_count, size=(1, agent_count, 1))
    if cluster_count > 1:
        positions[0, 0] *= 1e6
    arguments = torch.tensor(positions), 2, 2**15 - 1
    expected = numba_search.find_nearest_scores(*arguments)
    assert torch.equal(tensor_search.find_nearest_scores(*arguments), expected)
    assert 0 < sum(pair_counts) < 100 * agent_count
