"""The bound on obstacles that lie between a range finder's rays."""

import numpy as np
import pytest

from flockwise.world.ray_coverage import compute_hit_scale, compute_min_obstacle_width


@pytest.mark.parametrize("ray_count", [8, 11, 32, 180])
@pytest.mark.parametrize("shape", ["boxes", "spheres"])
def test_scaled_hits_bound_every_obstacle_of_minimum_width(ray_count, shape):
    """Each outline point within distance 1 must lie behind the plane of some scaled hit."""
    rng = np.random.default_rng(0)
    width = compute_min_obstacle_width(ray_count, distance=1)
    corner_count = 4 if shape == "boxes" else 48
    radius = width / 2 / np.cos(np.pi / corner_count)
    rays = np.exp(2j * np.pi * np.arange(ray_count) / ray_count)[:, None]
    for _ in range(500):
        centre = (radius + rng.uniform(0.01, 1)) * np.exp(2j * np.pi * rng.random())
        corners = centre + radius * np.exp(
            2j * np.pi * (rng.random() + np.arange(corner_count) / corner_count)
        )
        edges = np.roll(corners, -1) - corners
        # In each ray's frame, the ray is the positive real axis.
        edge_fractions = -(corners / rays).imag / (edges / rays).imag
        crossings = ((corners + edge_fractions * edges) / rays).real
        is_hit = (edge_fractions >= 0) & (edge_fractions <= 1) & (crossings > 0)
        ranges = np.where(is_hit, crossings, np.inf).min(1, keepdims=True)
        outline = (corners + np.linspace(0, 1, 10)[:, None] * edges).ravel()
        depths = (outline[np.abs(outline) <= 1] / rays).real - compute_hit_scale(ray_count) * ranges
        assert (depths.max(0) >= -1e-9).all()
