"""Vector operations, and limits on acceleration and speed. Vectors are [..., d]."""

from torch import Tensor

from flockwise.config.scenarios import Limit

MIN_SQUARED_DISTANCE = 1e-6  # m²; keeps the forces between coincident agents finite
SQUARED_NORM_EPSILON = 1e-24


def squared_norm(vectors: Tensor, dim: int = -1) -> Tensor:
    """Return the squared norm along axis `dim`, which is kept with size 1."""
    return (vectors * vectors).sum(dim, keepdim=True)


def dot_product(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot products [1, n] of the vectors `first` and `second`, [d, n] each."""
    return (first * second).sum(0, keepdim=True)


def normalize_vectors(vectors: Tensor, dim: int = -1) -> Tensor:
    """Return unit vectors along axis `dim`. A zero vector stays zero."""
    return vectors * (squared_norm(vectors, dim) + SQUARED_NORM_EPSILON).rsqrt()


def compute_max_norm(vectors: Tensor) -> float:
    """Return the maximum Euclidean norm among `vectors`, as a Python float."""
    return squared_norm(vectors.detach()).max().sqrt().item()


def clip_vectors(vectors: Tensor, bound: float, limit: Limit) -> Tensor:
    """Return the nearest vectors whose norm or components, according to `limit`, are within `bound`."""
    if limit == "axis":
        return vectors.clamp(-bound, bound)
    return vectors * (squared_norm(vectors) / bound**2).clamp_min(1).rsqrt()


def scale_to_limit(vectors: Tensor, bound: float, limit: Limit) -> Tensor:
    """Return `vectors` within `bound`, as `clip_vectors` does, but with their directions preserved."""
    if limit == "norm":
        return clip_vectors(vectors, bound, limit)
    return vectors / (vectors.abs().amax(-1, keepdim=True) / bound).clamp_min(1)


def limit_action(
    actions: Tensor,
    velocities: Tensor,
    max_acceleration: float,
    max_speed: float,
    limit: Limit,
    sample_time: float,
) -> Tensor:
    """Return `actions` clipped to `max_acceleration`, and so that the next speed is within `max_speed`."""
    actions = clip_vectors(actions, max_acceleration, limit)
    next_velocities = clip_vectors(velocities + sample_time * actions, max_speed, limit)
    # An agent that already exceeds `max_speed` decelerates at no more than `max_acceleration`.
    return clip_vectors((next_velocities - velocities) / sample_time, max_acceleration, limit)
