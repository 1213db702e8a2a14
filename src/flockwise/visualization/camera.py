"""The region of the world that a swarm view shows at each step."""

from typing import NamedTuple

import numpy as np

from flockwise.visualization.axes import fit_view, limit_aspect_ratio
from flockwise.visualization.history import EpisodeHistory
from flockwise.world.obstacles import compute_bounding_box

MARGIN_FACTOR = 1.08
MAX_ZOOM_OUT = 1.5  # the view grows by at most this factor to include agents that are not alive


class Camera(NamedTuple):
    """A view of constant size whose origin may move. All fields are in metres."""

    origins: np.ndarray
    """[steps, d]: the origin of the axes, in world coordinates."""
    centre: np.ndarray
    """[d]: the centre of the view, relative to the origin."""
    half_extents: np.ndarray
    """[d]: half the view's size along each axis."""


def create_camera(history: EpisodeHistory) -> Camera:
    """Return a fixed camera if `history` has landmarks, and otherwise one that tracks the swarm."""
    return _create_fixed_camera(history) if history.has_landmarks else _create_tracking_camera(history)


def _create_fixed_camera(history: EpisodeHistory) -> Camera:
    """Return a camera in world coordinates that contains the paths, the goals and the map of `history`."""
    map_points = history.building_bounds
    if map_points is None:
        map_points = compute_bounding_box({"boxes": history.boxes, "spheres": history.spheres})
    arrays = [history.positions, map_points]
    if history.target_positions is not None:
        arrays.append(history.target_positions)
    point_sets = [array.reshape(-1, history.dimensions) for array in arrays if array.size]
    # fmin and fmax ignore NaN.
    low = np.fmin.reduce([np.fmin.reduce(points) for points in point_sets])
    high = np.fmax.reduce([np.fmax.reduce(points) for points in point_sets])
    origins = np.zeros((history.step_count, history.dimensions))
    if history.building_bounds is not None:  # the outer walls are the margin
        return Camera(origins, (low + high) / 2, (high - low) / 2)
    padding = history.scenario.safe_distance + history.marker_diameters.get("goal", 0) / 2
    return Camera(origins, *fit_view(low - padding, high + padding, history.floor))


def _create_tracking_camera(history: EpisodeHistory) -> Camera:
    """Return a camera that is centred on the live agents, and contains them and their target positions.

    It tracks all agents while none is alive, and also if no agent moves, since dropouts would then shift the
    view and look like motion.
    """
    centroids = np.empty((history.step_count, history.dimensions))
    tracked_extents = np.zeros(history.dimensions)
    swarm_extents = np.zeros(history.dimensions)
    for step, (positions, alive) in enumerate(zip(history.positions, history.alive, strict=True)):
        tracked = positions[alive] if history.has_motion and alive.any() else positions
        centroids[step] = tracked.mean(0)
        if "positions" in history.targets:
            tracked = np.concatenate([tracked, history.targets["positions"][step]])
        # fmax ignores NaN.
        tracked_extents = np.fmax(tracked_extents, np.fmax.reduce(np.abs(tracked - centroids[step])))
        swarm_extents = np.fmax(swarm_extents, np.fmax.reduce(np.abs(positions - centroids[step])))
    half_extents = np.clip(swarm_extents, tracked_extents, MAX_ZOOM_OUT * tracked_extents)
    half_extents = limit_aspect_ratio(MARGIN_FACTOR * half_extents + history.scenario.safe_distance)
    return Camera(centroids, np.zeros(history.dimensions), half_extents)
