"""The Numba MLP kernel, compared with plain torch."""

from itertools import chain

import torch
from hypothesis import example, given
from hypothesis import strategies as st

from flockwise.ops.mlp import apply_dense, apply_perceptron
from tests.support.kernels import (
    apply_reference_mlp,
    assert_values_and_gradients_match,
    sample_layers,
    sample_tensor,
)
from tests.support.rollouts import use_torch_threads

# The large counts fill a block, exceed it, and exceed one thread's chunk.
AGENT_COUNTS = st.integers(0, 40) | st.sampled_from([128, 129, 2100])
WIDTHS = st.integers(1, 20)
THREAD_COUNTS = st.integers(1, 4)


@given(AGENT_COUNTS, st.tuples(WIDTHS, WIDTHS), st.booleans(), st.booleans(), THREAD_COUNTS)
def test_dense_layer_matches_torch(agent_count, widths, is_transposed, use_tanh, thread_count):
    generator = torch.Generator().manual_seed(agent_count)
    inputs = sample_tensor((widths[0], agent_count), generator, is_transposed)
    (layer,) = sample_layers(widths, generator, is_transposed)
    expected = apply_reference_mlp(inputs, [layer])
    expected = expected.tanh() if use_tanh else expected
    with use_torch_threads(thread_count):
        actual = apply_dense(inputs, *layer, use_tanh)
        assert_values_and_gradients_match(actual, expected, [inputs, *layer], generator)


@given(AGENT_COUNTS, st.lists(WIDTHS, min_size=2, max_size=4), st.booleans(), THREAD_COUNTS)
@example(agent_count=12, widths=[5, 7, 2], is_transposed=False, thread_count=2)
@example(agent_count=12, widths=[5, 7, 2], is_transposed=True, thread_count=3)
@example(agent_count=12, widths=[5, 7, 6, 2], is_transposed=False, thread_count=4)
@example(agent_count=0, widths=[5, 7, 2], is_transposed=False, thread_count=4)
def test_tanh_perceptron_matches_torch(agent_count, widths, is_transposed, thread_count):
    generator = torch.Generator().manual_seed(agent_count)
    inputs = sample_tensor((widths[0], agent_count), generator, is_transposed)
    layers = sample_layers(widths, generator, is_transposed)
    expected = apply_reference_mlp(inputs, layers)
    with use_torch_threads(thread_count):
        actual = apply_perceptron(inputs, layers)
        assert_values_and_gradients_match(actual, expected, [inputs, *chain(*layers)], generator)


@torch.no_grad()
def test_relu_perceptron_matches_torch():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(19, 300, generator=generator)
    layers = sample_layers([19, 25, 13], generator)
    expected = apply_reference_mlp(inputs, layers, torch.relu)
    torch.testing.assert_close(
        apply_perceptron(inputs, layers, use_relu=True), expected, atol=1e-4, rtol=1e-4
    )


def test_tanh_is_accurate_to_float32_precision():
    special_values = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, 1e-30, 0])
    inputs = torch.cat([torch.linspace(-12, 12, 100_001), special_values])[None]
    identity = torch.ones(1, 1), torch.zeros(1)
    expected = inputs.double().tanh()
    tolerance = 2 * torch.finfo(torch.float32).eps
    for actual in (apply_dense(inputs, *identity, tanh=True), apply_perceptron(inputs, [identity, identity])):
        torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=0, equal_nan=True)


def test_non_finite_input_does_not_affect_other_agents():
    generator = torch.Generator().manual_seed(0)
    layers = sample_layers([3, 5, 7, 1], generator)
    inputs = torch.randn(3, 300, generator=generator)
    inputs[0, 1] = torch.nan
    inputs[0, 2] = torch.inf
    actual = apply_perceptron(inputs.requires_grad_(), layers)
    expected = apply_reference_mlp(inputs, layers)
    assert expected.isnan().sum() == 1
    torch.testing.assert_close(
        *((outputs, *torch.autograd.grad(outputs.sum(), inputs)) for outputs in (actual, expected)),
        equal_nan=True,
        atol=1e-4,
        rtol=1e-4,
    )
