"""Dense layers with the agents on the last axis: [F, agents] to [G, agents]."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flockwise.ops import numba_mlp
from flockwise.ops.numba_mlp import CHUNK, TILE, Floats, Sizes
from flockwise.ops.numba_runtime import can_use_kernels, to_contiguous_array

Layer = tuple[Tensor, Tensor]
"""A weight [G, F] and a bias [G]."""

MAX_COMPILED_WIDTH = 256  # wider layers are faster in torch's matrix product
MAX_TRAINED_WEIGHTS = 8192  # the gradient of a larger layer is faster in torch


class Activation(NamedTuple):
    """The activation function of a perceptron, and the layers that have it."""

    layer_count: int
    """The number of leading layers that have an activation."""
    use_relu: bool
    """Whether the activation is ReLU instead of tanh."""


def apply_perceptron(
    inputs: Tensor, layers: Sequence[Layer], tanh: bool = False, use_relu: bool = False
) -> Tensor:
    """Apply `layers` with tanh or ReLU between them. `tanh` also applies the activation after the last."""
    activation = Activation(len(layers) if tanh else len(layers) - 1, use_relu)
    parameters = [part for layer in layers for part in layer]
    # The backward kernel computes the hidden values again, which is faster only for tanh.
    is_trained_relu = use_relu and torch.is_grad_enabled()
    if is_trained_relu or not (activation.layer_count and _can_use_kernel(inputs, layers)):
        return _run_in_torch(inputs, activation, *parameters)
    if torch.is_inference_mode_enabled():
        return _run_kernel(inputs, activation, *_pack_layers(inputs, parameters))
    return _KernelFunction.apply(inputs, activation, *parameters)


def apply_dense(inputs: Tensor, weight: Tensor, bias: Tensor, tanh: bool = False) -> Tensor:
    """Return W x + b, or its tanh."""
    return apply_perceptron(inputs, [(weight, bias)], tanh)


def _run_in_torch(inputs: Tensor, activation: Activation, *parameters: Tensor) -> Tensor:
    for depth, (weight, bias) in enumerate(batched(parameters, 2)):
        inputs = torch.addmm(bias[:, None], weight, inputs)
        if depth < activation.layer_count:
            inputs = inputs.relu_() if activation.use_relu else inputs.tanh()
    return inputs


def _can_use_kernel(inputs: Tensor, layers: Sequence[Layer]) -> bool:
    """Return whether the kernel applies. Mismatched shapes or dtypes are left to torch, which raises."""
    if not can_use_kernels(inputs) or inputs.dtype != torch.float32 or inputs.ndim != 2:
        return False
    size = inputs.shape[0]
    for weight, _ in layers:
        if weight.shape[1] != size or weight.dtype != torch.float32 or max(weight.shape) > MAX_COMPILED_WIDTH:
            return False
        if torch.is_grad_enabled() and weight.numel() > MAX_TRAINED_WEIGHTS:
            return False
        size = weight.shape[0]
    return True


def _pack_layers(inputs: Tensor, parameters: Sequence[Tensor]) -> tuple[Floats, Sizes]:
    """Return the padded layers and their sizes, as the kernels take them."""
    sizes = [inputs.shape[0], *(bias.shape[0] for bias in parameters[1::2])]
    width = math.ceil(max(sizes) / TILE) * TILE
    layers = np.zeros((len(sizes) - 1, width, width + 1), np.float32)
    for view, parameter in zip(_get_parameter_views(layers, sizes), parameters, strict=True):
        view[...] = parameter.numpy()
    return layers, np.array(sizes)


def _get_parameter_views(layers: Floats, sizes: Sequence[int]) -> list[Floats]:
    """Return views of each weight and bias in the packed `layers`."""
    views = []
    for depth, rows in enumerate(sizes[1:]):
        views += [layers[depth, :rows, : sizes[depth]], layers[depth, :rows, -1]]
    return views


def _to_array(inputs: Tensor) -> Floats:
    """Return `inputs` in their own memory layout; the kernels transpose a block at a time if needed."""
    return to_contiguous_array(inputs.T).T if inputs.stride(0) == 1 else to_contiguous_array(inputs)


def _run_kernel(inputs: Tensor, activation: Activation, layers: Floats, sizes: Sizes) -> Tensor:
    outputs = inputs.new_empty(sizes[-1], inputs.shape[1])
    numba_mlp.forward(layers, sizes, *activation, _to_array(inputs), outputs.numpy())
    return outputs


class _KernelFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, activation: Activation, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, *parameters)
        ctx.activation = activation
        return _run_kernel(inputs, activation, *_pack_layers(inputs, parameters))

    @staticmethod
    def backward(ctx: Any, output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, *parameters = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            compute_vjp = torch.func.vjp(
                lambda inputs, *parameters: _run_in_torch(inputs, ctx.activation, *parameters),
                inputs,
                *parameters,
            )[1]
            input_gradients, *parameter_gradients = compute_vjp(output_gradients)
            return input_gradients, None, *parameter_gradients
        layers, sizes = _pack_layers(inputs, parameters)
        input_gradients = inputs.new_empty(inputs.shape)
        layer_gradients = np.zeros((math.ceil(inputs.shape[1] / CHUNK), *layers.shape), np.float32)
        numba_mlp.backward(
            layers,
            sizes,
            ctx.activation.layer_count,
            _to_array(inputs),
            to_contiguous_array(output_gradients),
            input_gradients.numpy(),
            layer_gradients,
        )
        views = _get_parameter_views(layer_gradients.sum(0), sizes.tolist())
        return input_gradients, None, *(torch.from_numpy(view.copy()) for view in views)


class Dense(nn.Linear):
    """A linear layer from [F, agents] to [G, agents]."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Return W x + b."""
        return apply_dense(inputs, self.weight, self.bias)


class DenseTanh(nn.Linear):
    """A linear layer from [F, agents] to [G, agents], followed by tanh."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Return tanh(W x + b)."""
        return apply_dense(inputs, self.weight, self.bias, tanh=True)


class Perceptron(nn.Sequential):
    """A sequence of `nn.Linear` layers, with tanh between them."""

    def get_layers(self) -> list[Layer]:
        """Return the weight and bias of each linear layer."""
        return [(layer.weight, layer.bias) for layer in self if isinstance(layer, nn.Linear)]

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the outputs [G, agents] for `inputs` [F, agents]."""
        return apply_perceptron(inputs, self.get_layers())
