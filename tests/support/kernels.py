"""Helpers that compare the Numba kernels with plain torch."""

from itertools import pairwise

import torch


def sample_tensor(shape, generator, is_transposed=False):
    """Return a normal tensor that requires a gradient, in column-major layout if `is_transposed`."""
    tensor = torch.randn(*shape, generator=generator)
    return (tensor.t().contiguous().t() if is_transposed else tensor).requires_grad_()


def sample_layers(widths, generator, is_transposed=False):
    """Return a random weight and bias for each pair of consecutive `widths`."""
    return [
        [sample_tensor(shape, generator, is_transposed) for shape in ((outputs, inputs), (outputs,))]
        for inputs, outputs in pairwise(widths)
    ]


def apply_reference_mlp(inputs, layers, activation=torch.tanh):
    """Apply `layers` to `inputs` [features, agents] in plain torch, with `activation` between them."""
    outputs = torch.nn.functional.linear(inputs.T, *layers[0])
    for layer in layers[1:]:
        outputs = torch.nn.functional.linear(activation(outputs), *layer)
    return outputs.T


def assert_values_and_gradients_match(actual, expected, inputs, generator):
    """Assert that `actual` and `expected` match, as do their gradients with respect to `inputs`."""
    cotangent = torch.randn(expected.shape, generator=generator)
    cotangent /= max(1, expected.shape[-1] / 40)  # bounds the magnitude of a sum over the agents
    torch.testing.assert_close(
        *((outputs, *torch.autograd.grad(outputs, inputs, cotangent)) for outputs in (actual, expected)),
        atol=1e-4,
        rtol=1e-4,
    )
