"""The points of the layers that path plots, snapshots and animations share, in world coordinates."""

import numpy as np

from flockwise.visualization.history import EpisodeHistory
from flockwise.visualization.primitives import join_curves
from flockwise.visualization.swarm_style import can_show_details
from flockwise.world.state import State

MIN_HEADING_LENGTH = 0.02  # as a fraction of the swarm's extent


def select_marker_points(history: EpisodeHistory, step: int) -> dict[str, np.ndarray]:
    """Return the points [n, d] at `step` of each layer that marks agents or targets."""
    masks = {
        "agent": history.get_active_mask(step),
        "arrived": history.get_arrived_mask(step),
        "yielding": history.yielding[step],
        "not yet started": history.get_pending_mask(step),
        "dropped out": history.dropped_out[step],
    }
    layers = {layer: history.positions[step, mask] for layer, mask in masks.items()}
    if (targets := history.target_positions) is None or not can_show_details(history):
        return layers
    if history.covered is None:
        return layers | {history.target_layer: targets[step]}
    covered = history.covered[step]
    return layers | {"goal": targets[step, ~covered], "covered goal": targets[step, covered]}


def build_heading_lines(history: EpisodeHistory, step: int) -> np.ndarray:
    """Return a line [n, d] from the centre of each agent along its heading at `step`."""
    assert history.headings is not None
    centres, headings = history.positions[step], history.headings[step]
    directions = np.zeros_like(centres)
    directions[:, :2] = np.stack([np.cos(headings), np.sin(headings)], 1)
    length = history.scenario.safe_distance / 2
    if not history.has_landmarks:  # the markers are not to scale, and may be larger
        length = max(length, MIN_HEADING_LENGTH * np.ptp(centres, axis=0).max())
    return join_curves(np.stack([centres, centres + length * directions], 1)[~history.dropped_out[step]])


def build_route_lines(history: EpisodeHistory, state: State, agent_indices: np.ndarray) -> np.ndarray:
    """Return a line [n, d] along the remaining route of each of `agent_indices` in `state`."""
    routes = history.scenario.trace_routes(state)
    assert routes is not None
    starts = history.positions[state.step, agent_indices, None]
    return join_curves(np.concatenate([starts, routes[0].numpy()[agent_indices]], 1))


def select_reached_goals(history: EpisodeHistory, agent_indices: np.ndarray) -> np.ndarray:
    """Return the goals [n, d] that `agent_indices` reached, and that the task then replaced."""
    assert history.goal_counts is not None
    is_reached = np.diff(history.goal_counts[:, agent_indices], axis=0) > 0
    return history.get_targets("positions", agent_indices)[:-1][is_reached]
