"""Selection of the steps that an animation shows, and the duration of each frame."""

import math
from typing import NamedTuple

import numpy as np

from flockwise.visualization.history import EpisodeHistory

MAX_UNIFORM_FRAMES = 50
UNIFORM_FRAME_MS = 120

# An episode with goals has a main phase, and a tail in which few agents or none still move.
MAIN_DISTANCE_FRACTION = 0.98  # of the total distance that agents travel before they arrive
MAX_MAIN_FRAMES = 80
MAX_ROUTED_MAIN_FRAMES = 160  # routes are longer than straight lines, and have turns
MAX_TAIL_FRAMES = 15
MAIN_FRAME_MS = 70
LAST_FRAME_MS = 1000


class Frame(NamedTuple):
    """The timing of one animation frame."""

    duration_ms: int
    is_fast_forward: bool = False
    """Whether this frame advances by more steps than the frames of the main phase."""


def schedule_frames(history: EpisodeHistory) -> dict[int, Frame]:
    """Return the frames by step, evenly spaced, except that the tail of an episode with goals is sparser."""
    if not history.has_goals:
        stride = math.ceil(history.step_count / MAX_UNIFORM_FRAMES)
        return dict.fromkeys(range(0, history.step_count, stride), Frame(UNIFORM_FRAME_MS))
    main_step_count = _count_main_steps(history)
    stride = math.ceil(main_step_count / (MAX_ROUTED_MAIN_FRAMES if history.has_routes else MAX_MAIN_FRAMES))
    frames = dict.fromkeys(range(0, main_step_count, stride), Frame(MAIN_FRAME_MS))
    last_main_step = max(frames)
    last_arrival_step = _find_last_arrival_step(history)
    tail_stride = max(stride, math.ceil((last_arrival_step - last_main_step) / MAX_TAIL_FRAMES))
    tail_end = min(last_arrival_step + tail_stride, history.step_count)
    for step in range(last_main_step + tail_stride, tail_end, tail_stride):
        frames[step] = Frame(MAIN_FRAME_MS, is_fast_forward=tail_stride > stride)
    frames[history.step_count - 1] = Frame(LAST_FRAME_MS)
    return frames


def _find_last_arrival_step(history: EpisodeHistory) -> int:
    """Return the last step at which a goal is reached for the first time, or 0 if there is none."""
    if history.goal_counts is not None:
        return int(history.goal_counts.sum(1).argmax())
    is_reached = history.covered if history.arrived is None else history.arrived
    assert is_reached is not None
    return int(is_reached.argmax(0).max(initial=0))


def _count_main_steps(history: EpisodeHistory) -> int:
    """Return the steps needed for `MAIN_DISTANCE_FRACTION` of the distance, or all if no agent moves."""
    total_speeds = [
        np.linalg.norm(velocities[~history.get_arrived_mask(step)], axis=-1).sum()
        for step, velocities in enumerate(history.velocities)
    ]
    distances = np.cumsum(total_speeds)
    if not distances[-1] > 0:
        return history.step_count
    return int(np.searchsorted(distances, MAIN_DISTANCE_FRACTION * distances[-1])) + 1
