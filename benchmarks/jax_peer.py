"""The JAX baseline: the lab's GNN in `mobile`, with a dense N × N graph. It shares no code with flockwise.

Its timing excludes sampling and compilation, whereas that of flockwise includes sampling.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

SAMPLE_TIME = 0.1  # s
MAX_ACCELERATION = 3.0  # m/s²
DENSITY = 0.005  # agents/m²
INPUT_SIZE = 4
TAP_COUNT = 4
HIDDEN_SIZE = 64
MASKED_DISTANCE = 1e12  # m²; larger than any real squared distance


class SwarmState(NamedTuple):
    """The carry of the scan: arrays [agents, features]."""

    positions: Array
    velocities: Array
    messages: Array


def shift_messages(squared_distances: Array, messages: Array) -> Array:
    """Return D^-½ A D^-½ `messages`, where A links each agent with its two nearest neighbours."""
    nearest = squared_distances.min(1, keepdims=True)
    second_nearest = jnp.where(squared_distances > nearest, squared_distances, 2 * MASKED_DISTANCE).min(1)
    is_linked = (squared_distances <= second_nearest[:, None]) | (squared_distances <= second_nearest[None])
    adjacency = is_linked.astype(jnp.float32)
    normalization = jax.lax.rsqrt(adjacency.sum(1, keepdims=True))
    return normalization * (adjacency @ (normalization * messages))


def run_episode(
    weights: list[Array], initial_state: SwarmState, biases: Array, references: Array
) -> tuple[Array, Array]:
    """Return the cost and the minimum squared separation of one episode."""
    taps, hidden_bias, readout, output_bias = weights
    diagonal = MASKED_DISTANCE * jnp.eye(len(biases))

    def advance_state(state: SwarmState, reference: Array) -> tuple[SwarmState, tuple[Array, Array]]:
        axes = jax.lax.stop_gradient(state.positions).T
        squared_distances = diagonal + sum((axis[:, None] - axis[None]) ** 2 for axis in axes)
        readings = reference + biases
        features = jnp.hstack([state.velocities, readings, shift_messages(squared_distances, state.messages)])
        actions = jnp.tanh(features @ taps + hidden_bias) @ readout + output_bias
        squared_excess = jnp.maximum(1, jnp.sum(actions**2, 1, keepdims=True) / MAX_ACCELERATION**2)
        velocity_changes = SAMPLE_TIME * actions * jax.lax.rsqrt(squared_excess)
        cost = jnp.mean((state.velocities - readings.mean(0)) ** 2) + jnp.mean(velocity_changes**2)
        positions = state.positions + SAMPLE_TIME * (state.velocities + velocity_changes / 2)
        next_state = SwarmState(positions, state.velocities + velocity_changes, features[:, :-INPUT_SIZE])
        return next_state, (cost, squared_distances.min(1).min())

    _, (costs, separations) = jax.lax.scan(advance_state, initial_state, references)
    return costs.mean(), separations.min()


run_batch = jax.vmap(run_episode, in_axes=(None, 0, 0, 0))
OPERATIONS = {
    "evaluation": jax.jit(run_batch),
    "gradient": jax.jit(jax.grad(lambda *arguments: run_batch(*arguments)[0].mean())),
}


def prepare_job(
    operation: str, agent_count: int, episode_count: int, step_count: int
) -> Callable[[], object]:
    """Sample weights and episodes, and return a function that runs `OPERATIONS[operation]` on them."""
    rng = np.random.default_rng(0)

    def sample_normal(deviation: float, *shape: int) -> Array:
        return jnp.asarray(rng.normal(0, deviation, shape), jnp.float32)

    weight_shapes = (TAP_COUNT * INPUT_SIZE, HIDDEN_SIZE), (HIDDEN_SIZE,), (HIDDEN_SIZE, 2), (2,)
    weights = [sample_normal(0.1, *shape) for shape in weight_shapes]
    shape = episode_count, agent_count, 2
    extent = np.sqrt(agent_count / DENSITY / 2) * np.array([2, 1])
    positions = jnp.asarray(extent * rng.random(shape), jnp.float32)
    messages = jnp.zeros((episode_count, agent_count, (TAP_COUNT - 1) * INPUT_SIZE))
    initial_state = SwarmState(positions, sample_normal(1, *shape), messages)
    references = sample_normal(0.1, episode_count, step_count, 1, 2).cumsum(1)
    biases = sample_normal(3, *shape)
    return lambda: jax.block_until_ready(OPERATIONS[operation](weights, initial_state, biases, references))
