"""The Numba and tensor backends of the neighbour search, compared with brute force."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import flockwise as fw
from flockwise.ops import numba_search, search, tensor_search
from tests.support.rollouts import use_torch_threads

DEGREES = st.sampled_from([1, 2, 3, 20, 1000])
RADII = st.sampled_from([0.0, 1.0, 3.0, 1e6])
SEEDS = st.integers(0, 2**32)


@pytest.fixture(params=[numba_search, tensor_search], ids=["numba", "tensor"], scope="module", autouse=True)
def select_backend(request):
    """Select each backend, with thresholds at which small swarms reach all its code paths."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(search, "get_exact_search", lambda _: request.param)
        monkeypatch.setattr(tensor_search, "CHUNK_PAIRS", 700)
        monkeypatch.setattr(tensor_search, "MAX_ALL_PAIRS_AGENTS", 16)
        monkeypatch.setattr(tensor_search, "MAX_BRUTE_FORCE_AGENTS", 2)
        yield


@st.composite
def draw_positions(draw):
    """Return positions [episodes, agents, d] in a uniform or a degenerate layout."""
    rng = np.random.default_rng(draw(SEEDS))
    episode_count = draw(st.integers(1, 3))
    agent_count = draw(st.sampled_from([1, 2, 3, 16, 17, 40, 56, 57, 150, 230]))
    dimensions = draw(st.sampled_from([2, 3]))
    shape = episode_count, agent_count, dimensions
    uniform = rng.uniform(0, 20, shape)
    axis = np.eye(dimensions)[draw(st.integers(0, dimensions - 1))]
    layouts = {
        "uniform": uniform,
        "lattice": rng.integers(0, 5, shape) * 1.0,
        "coincident": np.ones(shape),
        "two points": rng.integers(0, 2, (episode_count, agent_count, 1)) * np.ones(dimensions),
        "collinear": uniform * axis,
        "coplanar": uniform * (1 - axis),
        "clustered": uniform / 1000 + 500 * rng.integers(0, 2, shape),
        "outlier": np.where(np.arange(agent_count)[:, None] == 0, 1e7, uniform),
        "large offset": uniform + 5e6,
        "log-uniform": 10.0 ** rng.uniform(-3, 3, shape),
    }
    return torch.tensor(layouts[draw(st.sampled_from(list(layouts)))])


@st.composite
def draw_masked_positions(draw):
    """Return positions, and a mask [episodes, agents] of the agents that are present."""
    positions = draw(draw_positions())
    rng = np.random.default_rng(draw(SEEDS))
    probability = draw(st.sampled_from([0.5, 0.1, 0.9, 0, 1]))
    return positions, torch.tensor(rng.random(positions.shape[:2]) < probability)


def compute_squared_distances(positions, mask=None):
    """Return [episodes, agents, agents], infinite on the diagonal and for agents outside `mask`."""
    distances = ((positions[:, :, None] - positions[:, None]) ** 2).sum(-1).numpy()
    distances[:, np.eye(positions.shape[1], dtype=bool)] = np.inf
    if mask is not None:
        distances[~(mask[:, :, None] & mask[:, None]).numpy()] = np.inf
    return distances


def build_nearest_adjacency(distances, degree):
    """Return the symmetric adjacency of each agent's `degree` nearest neighbours, with ties by index."""
    ranks = distances.argsort(-1, kind="stable").argsort(-1)
    adjacency = (ranks < degree) & np.isfinite(distances)
    return adjacency | adjacency.transpose(0, 2, 1)


def assert_adjacency_equal(graph, expected):
    """Assert that `graph` has the adjacency `expected` [episodes, agents, agents], sorted by receiver."""
    assert np.array_equal(graph.to_scipy().toarray(), torch.block_diag(*torch.tensor(expected)).numpy())
    assert torch.equal(graph.receivers, torch.repeat_interleave(graph.starts.diff()))


@given(draw_positions(), DEGREES)
def test_nearest_graph_and_distances_match_brute_force(positions, degree):
    distances = compute_squared_distances(positions)
    graph = search.build_nearest_graph(positions, degree)
    assert_adjacency_equal(graph, build_nearest_adjacency(distances, degree))
    np.testing.assert_allclose(
        search.compute_nearest_distances(positions), np.sqrt(distances.min(-1)), rtol=1e-9
    )


@given(draw_masked_positions(), DEGREES)
def test_mask_applies_to_nearest_graph_but_not_to_nearest_distances(masked_positions, degree):
    positions, mask = masked_positions
    graph = search.build_nearest_graph(positions, degree, mask)
    assert_adjacency_equal(graph, build_nearest_adjacency(compute_squared_distances(positions, mask), degree))
    expected = np.sqrt(compute_squared_distances(positions).min(-1))
    np.testing.assert_allclose(search.compute_nearest_distances(positions, graph), expected, rtol=1e-9)


@given(draw_masked_positions(), RADII)
def test_radius_graph_matches_brute_force_with_and_without_mask(masked_positions, radius):
    positions, mask = masked_positions
    graph = search.build_radius_graph(positions, radius)
    assert_adjacency_equal(graph, compute_squared_distances(positions) <= radius**2)
    assert_adjacency_equal(graph.select_nodes(mask), compute_squared_distances(positions, mask) <= radius**2)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_multithreaded_search_matches_brute_force(dimensions):
    positions = torch.tensor(np.random.default_rng(0).uniform(0, 20, (2, 400, dimensions)))
    distances = compute_squared_distances(positions)
    with use_torch_threads(3):
        nearest_graph = search.build_nearest_graph(positions, 3)
        radius_graph = search.build_radius_graph(positions, 2.0)
    assert_adjacency_equal(nearest_graph, build_nearest_adjacency(distances, 3))
    assert_adjacency_equal(radius_graph, distances <= 4)


def test_flushing_denormals_does_not_change_tie_breaking():
    positions = torch.ones(1, 20, 2)
    torch.set_flush_denormal(True)
    try:
        graph = search.build_nearest_graph(positions, 3)
    finally:
        torch.set_flush_denormal(False)
    assert_adjacency_equal(graph, build_nearest_adjacency(compute_squared_distances(positions), 3))


def test_edge_count_above_limit_raises_error(monkeypatch):
    monkeypatch.setattr("flockwise.runtime.limits.MAX_LINKS", 100)
    for build_graph, size in ((search.build_nearest_graph, 10), (search.build_radius_graph, 1.0)):
        with pytest.raises(fw.FlockwiseError, match="links, past the limit"):
            build_graph(torch.zeros(1, 20, 2), size)
