"""The Numba gather and scatter kernels, compared with matrix products."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flockwise.ops import scatter
from flockwise.ops.scatter import compute_weighted_sum, gather, scatter_sum
from tests.support.kernels import assert_values_and_gradients_match, sample_tensor
from tests.support.rollouts import use_torch_threads

SENDER_COUNT = 7
RECEIVER_COUNT = 5
FEATURE_SHAPES = st.sampled_from([(), (0,), (1,), (4,), (2, 3), (9,)])


@pytest.fixture(scope="module", autouse=True)
def force_kernels():
    """Use the kernels also for small inputs, which torch would otherwise handle."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(scatter, "MIN_VALUES", 0)
        yield


@given(FEATURE_SHAPES, st.integers(0, 50), st.booleans(), st.integers(1, 4))
def test_edge_operations_match_matrix_products(feature_shape, edge_count, is_transposed, thread_count):
    generator = torch.Generator().manual_seed(edge_count)
    senders = torch.randint(SENDER_COUNT, (edge_count,), generator=generator)
    receivers = torch.randint(RECEIVER_COUNT, (edge_count,), generator=generator)
    weights = torch.randn(edge_count, generator=generator)
    gather_matrix = torch.eye(SENDER_COUNT)[:, senders]
    scatter_matrix = torch.eye(RECEIVER_COUNT)[receivers]
    node_values, edge_values = (
        sample_tensor((*feature_shape, count), generator, is_transposed and len(feature_shape) < 2)
        for count in (SENDER_COUNT, edge_count)
    )
    with use_torch_threads(thread_count):
        for actual, expected, inputs in (
            (gather(node_values, senders), node_values @ gather_matrix, node_values),
            (scatter_sum(edge_values, receivers, RECEIVER_COUNT), edge_values @ scatter_matrix, edge_values),
            (
                compute_weighted_sum(node_values, senders, receivers, weights, RECEIVER_COUNT),
                (node_values @ gather_matrix * weights) @ scatter_matrix,
                node_values,
            ),
        ):
            assert_values_and_gradients_match(actual, expected, [inputs], generator)


@pytest.mark.parametrize("index", [-1, 3])
def test_out_of_range_index_raises_index_error(index):
    with pytest.raises(IndexError):
        gather(torch.ones(2, 3), torch.tensor([0, index]))
    with pytest.raises(IndexError):
        scatter_sum(torch.ones(2, 2), torch.tensor([0, index]), 3)
