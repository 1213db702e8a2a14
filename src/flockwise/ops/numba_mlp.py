"""A small perceptron on the CPU, compiled by Numba.

A block of agents, one in each *lane*, goes through all the layers without leaving the processor's first
cache. The backward pass computes the hidden values again, which is quicker than fetching them.

The layers come as one array [layers, width, width + 1], padded with zeros, whose last column is the bias.
Values are flat, [width * LANES] for each layer, since constant strides let LLVM vectorise over the lanes.
"""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from flockwise.ops.numba_runtime import ParallelKernel, kernel

Floats = NDArray[np.float32]
Sizes = NDArray[np.int64]
"""[layers + 1]: of the input, and of each layer's output."""

LANES = 128
TILE = 4  # the width is a multiple of it
CHUNK = 16 * LANES  # agents in a piece of work for a thread

# tanh(x / 2) is about x P(x²) / Q(x²), fitted so that tanh x is within 1e-8. The highest power comes first.
SATURATED = np.float32(9)
P = tuple(map(np.float32, [5.71471469e-5, 1.48878342e-2, 0.5]))
Q = tuple(map(np.float32, [1.22985537e-6, 1.20674459e-3, 1.13108967e-1, 1.0]))

VECTORISED = {"fastmath": {"contract"}, "error_model": "numpy"}


@kernel(forceinline=True, **VECTORISED)
def _evaluate_polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@kernel(forceinline=True, **VECTORISED)
def _tanh(x: np.float32) -> np.float32:
    """Return tanh(x) by a rational approximation, which vectorises where the C library's tanh does not."""
    x = SATURATED if x > SATURATED else x  # unlike min and max, this lets NaN through
    x = -SATURATED if x < -SATURATED else x
    numerator = x * _evaluate_polynomial(P, x * x)
    denominator = _evaluate_polynomial(Q, x * x)
    # Doubling the argument damps the fit's error and the roundings.
    return (numerator + numerator) * denominator / (numerator * numerator + denominator * denominator)


@kernel(**VECTORISED)
def _add_product(matrix: Floats, rows: int, columns: int, values: Floats, sums: Floats) -> None:
    """Add `matrix @ values` to `sums`, by tiles of 2 × 4 weights, which stay in registers."""
    for row in range(0, rows, 2):
        pair = sums[row * LANES :]
        for column in range(0, columns, TILE):
            tile = values[column * LANES :]
            upper = _load_tile_row(matrix, row, column)
            lower = _load_tile_row(matrix, row + 1, column)
            for lane in range(LANES):
                first = pair[lane]
                second = pair[LANES + lane]
                for index in range(TILE):
                    first += upper[index] * tile[index * LANES + lane]
                    second += lower[index] * tile[index * LANES + lane]
                pair[lane] = first
                pair[LANES + lane] = second
    if rows % 2:  # the last pair's second row is padding, where an infinite value would leave a NaN
        sums[rows * LANES : (rows + 1) * LANES] = 0


@kernel(forceinline=True)
def _load_tile_row(matrix: Floats, row: int, column: int) -> tuple[float, ...]:
    weights = matrix[np.uint64(row), column:]
    return weights[0], weights[1], weights[2], weights[3]


@kernel(forceinline=True)
def _load_block(array: Floats, first: int, block: Floats) -> None:
    """Copy a block of `array` [F, agents], from agent `first` on. Lanes past the last agent are zero."""
    for row in range(len(array)):
        source = array[row, first : first + LANES]
        target = block[row * LANES :]
        for lane in range(len(source)):
            target[lane] = source[lane]
        target[len(source) : LANES] = 0


@kernel(forceinline=True)
def _store_block(block: Floats, first: int, array: Floats) -> None:
    for row in range(len(array)):
        source = block[row * LANES :]
        target = array[row, first : first + LANES]
        for lane in range(len(target)):
            target[lane] = source[lane]


@kernel(**VECTORISED)
def _run_layers(layers: Floats, sizes: Sizes, activation_count: int, use_relu: bool, values: Floats) -> None:
    """Fill `values` from `values[0]`. The first `activation_count` layers have an activation."""
    for depth in range(len(layers)):
        size = sizes[depth + 1]
        outputs = values[depth + 1]
        for row in range(size):
            outputs[row * LANES : (row + 1) * LANES] = layers[depth, row, -1]
        _add_product(layers[depth], size, sizes[depth], values[depth], outputs)
        if depth < activation_count and use_relu:
            for index in range(size * LANES):
                outputs[index] = np.float32(0) if outputs[index] < 0 else outputs[index]
        elif depth < activation_count:
            for index in range(size * LANES):
                outputs[index] = _tanh(outputs[index])


# Inlined up to the top kernel: as a function of its own, its sums are reassociated differently when Numba
# compiles it and when it comes from the cache, so that the first training would differ from later ones.
@kernel(forceinline=True, fastmath={"contract", "reassoc"})
def _add_weight_gradients(errors: Floats, rows: int, values: Floats, columns: int, sums: Floats) -> None:
    """Add `errors @ [values; 1].T` to `sums`."""
    for row in range(rows):
        error = errors[row * LANES :]
        for column in range(0, columns, TILE):
            tile = values[column * LANES :]
            first = second = third = fourth = np.float32(0)
            for lane in range(LANES):
                first += error[lane] * tile[lane]
                second += error[lane] * tile[LANES + lane]
                third += error[lane] * tile[2 * LANES + lane]
                fourth += error[lane] * tile[3 * LANES + lane]
            for index, total in enumerate((first, second, third, fourth)):
                sums[row, column + index] += total
        total = np.float32(0)
        for lane in range(LANES):
            total += error[lane]
        sums[row, -1] += total


@kernel(forceinline=True, **VECTORISED)
def _backpropagate(
    layers: Floats,
    sizes: Sizes,
    activation_count: int,
    values: Floats,
    errors: Floats,
    gradients: Floats,
) -> None:
    """Propagate the output gradient `errors[-1]` to each layer's inputs, and add to `gradients`."""
    for depth in range(len(layers) - 1, -1, -1):
        size = sizes[depth + 1]
        error = errors[depth + 1]
        outputs = values[depth + 1]
        if depth < activation_count:
            for index in range(size * LANES):
                error[index] *= np.float32(1) - outputs[index] * outputs[index]
        _add_weight_gradients(error, size, values[depth], sizes[depth], gradients[depth])
        errors[depth, : sizes[depth] * LANES] = 0
        _add_product(layers[depth].T, sizes[depth], size, error, errors[depth])


@kernel()
def _allocate_block(layers: Floats, sizes: Sizes) -> Floats:
    """Return an array for a block's values at each depth, with zeros in the rows that pad a tile."""
    block = np.empty((len(sizes), layers.shape[1] * LANES), np.float32)
    for depth, size in enumerate(sizes):
        block[depth, size * LANES : (size + TILE) * LANES] = 0
    return block


@ParallelKernel
def forward(
    layers: Floats, sizes: Sizes, activation_count: int, use_relu: bool, inputs: Floats, outputs: Floats
) -> None:
    """Fill `outputs` [G, agents] from `inputs` [F, agents]."""
    agents = inputs.shape[1]
    for chunk in prange((agents + CHUNK - 1) // CHUNK):
        values = _allocate_block(layers, sizes)
        start = np.int64(chunk) * CHUNK
        for first in range(start, min(start + CHUNK, agents), LANES):
            _load_block(inputs, first, values[0])
            _run_layers(layers, sizes, activation_count, use_relu, values)
            _store_block(values[-1], first, outputs)


@ParallelKernel
def backward(
    layers: Floats,
    sizes: Sizes,
    activation_count: int,
    inputs: Floats,
    output_gradients: Floats,
    input_gradients: Floats,
    layer_gradients: Floats,
) -> None:
    """Fill `input_gradients` from `output_gradients`, and add to each chunk's `layer_gradients`."""
    agents = inputs.shape[1]
    for chunk in prange(len(layer_gradients)):
        values = _allocate_block(layers, sizes)
        errors = _allocate_block(layers, sizes)
        start = np.int64(chunk) * CHUNK
        for first in range(start, min(start + CHUNK, agents), LANES):
            _load_block(inputs, first, values[0])
            _run_layers(layers[:activation_count], sizes, activation_count, False, values)
            _load_block(output_gradients, first, errors[-1])
            _backpropagate(layers, sizes, activation_count, values, errors, layer_gradients[chunk])
            _store_block(errors[0], first, input_gradients)
