"""Animation of one episode as a GIF."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from flockwise.checkpoints.trajectory import Trajectory
from flockwise.visualization.frame_schedule import Frame, schedule_frames
from flockwise.visualization.gif import write_gif
from flockwise.visualization.history import EpisodeHistory
from flockwise.visualization.rc_params import DEFAULT_STYLE
from flockwise.visualization.swarm_view import SwarmView


def animate(trajectory: Trajectory, path: str | Path, episode: int = 0, *, label: str | None = None) -> None:
    """Write one episode as a looping GIF, with the view of `plot_swarm` in each frame.

    A long episode is subsampled. In a task with goals, the animation fast-forwards once most agents have
    arrived. The output does not depend on matplotlib's `rcParams`.

    Args:
        trajectory: A result of `simulate`.
        path: The output file.
        episode: The index of the episode in `trajectory`.
        label: The name in the title. By default, the controller's name.

    Raises:
        FlockwiseError: If `episode` is out of range, or `path` is not writable or is an existing file that
            flockwise did not write.
    """
    history = EpisodeHistory(trajectory, episode, step=0)
    frames = schedule_frames(history)
    durations_ms = [frame.duration_ms for frame in frames.values()]
    with DEFAULT_STYLE:
        write_gif(path, _render_frames(history, frames, label), durations_ms)


def _render_frames(
    history: EpisodeHistory, frames: dict[int, Frame], label: str | None
) -> Iterator[Image.Image]:
    """Yield an RGB image for each step in `frames`. The legend puts every colour into the first image."""
    view = SwarmView(history, list(frames), label=label)
    view.show_state(history.state)
    # Blitting: the axes, the obstacles and the legend dominate the rendering time, so they are drawn once.
    for artist in view.animated_artists:
        artist.set_animated(True)
    canvas = FigureCanvasAgg(view.figure)
    canvas.draw()
    background = canvas.copy_from_bbox(view.figure.bbox)
    for state in history.replay_states():
        if state.step not in frames:
            continue
        view.show_state(state, frames[state.step].is_fast_forward)
        canvas.restore_region(background)
        for artist in view.animated_artists:
            view.figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
