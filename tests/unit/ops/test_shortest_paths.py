"""The bucket queue, against SciPy's Dijkstra."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import random_array
from scipy.sparse.csgraph import dijkstra

from flockwise.ops.shortest_paths import NO_PREDECESSOR, find_shortest_paths


@given(st.integers(0, 2**32), st.integers(1, 60), st.floats(0, 0.5), st.integers(1, 20), st.booleans())
def test_paths_match_scipy(seed, node_count, density, max_cost, has_ties):
    rng = np.random.default_rng(seed)
    graph = random_array((node_count, node_count), density=density, format="csr", rng=rng)
    graph.data = rng.uniform(1, max_cost, graph.nnz).round(0 if has_ties else 12)
    source = int(rng.integers(node_count))

    distances, predecessors = find_shortest_paths(
        graph.indptr.astype(np.uint32),
        graph.indices.astype(np.uint32),
        graph.data,
        (1.0, float(max_cost)),
        source,
    )

    np.testing.assert_array_equal(distances, dijkstra(graph, indices=source))
    costs = graph.toarray()
    for node, predecessor in enumerate(predecessors):
        if node == source or np.isinf(distances[node]):
            assert predecessor == NO_PREDECESSOR
        else:
            is_optimal = (costs[:, node] > 0) & (distances + costs[:, node] == distances[node])
            assert is_optimal[predecessor]
            assert distances[predecessor] == distances[is_optimal].min()
