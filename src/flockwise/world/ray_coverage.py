"""Bounds on the obstacle geometry between the rays of an evenly spaced 2-D range finder.

A right-angled corner between two rays is nearer than either hit. The worst case is a corner centred between
them, and `compute_hit_scale` is the distance ratio in that case. `docs/guard.md` has the derivation.
"""

import math

MIN_RAY_COUNT = 8
"""With fewer rays the centred corner is not the worst case, and the ratio falls from 1/2 to 0 at 4 rays."""


def compute_hit_scale(ray_count: int) -> float:
    """Return the factor s for which every obstacle point x has n · x ≥ s ρ for some hit ρ n.

    It is 1 for `ray_count=0`, which means that the sensor reports each obstacle's nearest point.
    """
    if not ray_count:
        return 1.0
    half_spacing = math.pi / ray_count
    return 1 / (1 + math.tan(half_spacing) * math.tan(math.pi / 4 + half_spacing))


def compute_min_obstacle_width(ray_count: int, distance: float) -> float:
    """Return the smallest box side or disc diameter for which `compute_hit_scale` holds within `distance`."""
    if not ray_count:
        return 0.0
    # The maximum length from a corner, along its edge, to the adjacent ray.
    edge_length = distance * math.hypot(
        math.sin(2 * math.pi / ray_count), 1 / compute_hit_scale(ray_count) - 1
    )
    return math.sqrt(2) * edge_length
