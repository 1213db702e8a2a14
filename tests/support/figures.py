"""Short trajectories to plot, and functions that read data back from a figure."""

import io

import numpy as np
import pytest

import flockwise as fw

# Rendering fails under these settings, whether or not LaTeX is installed.
BROKEN_RC_PARAMS = {
    "text.usetex": True,
    "text.latex.preamble": r"\undefinedcommand",
    "savefig.dpi": 1e7,
    "font.size": 500,
    "lines.marker": "unknown",
    "interactive": True,
}
AGENT_COUNT = 10
STEP_COUNT = 12
LIFECYCLE_FAULTS = {"stagger": 0.6, "dropouts": 0.3}
parametrize_dimensions = pytest.mark.parametrize("dimensions", [2, 3])


def create_expert(scenario_class=fw.Mobile, **settings):
    """Return the centralized controller of a small `scenario_class` with `settings`."""
    scenario = scenario_class(**{"agents": AGENT_COUNT, "steps": STEP_COUNT} | settings)
    return fw.classical("centralized", scenario)


def simulate_expert(scenario_class=fw.Mobile, **settings):
    """Return a one-episode trajectory of `create_expert(scenario_class, **settings)`."""
    return fw.simulate(create_expert(scenario_class, **settings))


def compute_target_positions(trajectory):
    """Return the task's target positions in the first episode of `trajectory`, [steps, agents, d]."""
    return np.stack(
        [trajectory.scenario.targets(state)["positions"][0] for state in trajectory.iterate_states()]
    )


def get_legend_labels(figure):
    """Return the labels of the only legend in `figure`."""
    (legend,) = figure.legends or [axes.get_legend() for axes in figure.axes if axes.get_legend()]
    return [text.get_text() for text in legend.get_texts()]


def get_line_points(figure, label_prefix):
    """Return the finite points [n, d] of the only line in `figure` whose label starts with `label_prefix`."""
    axes = figure.axes[0]
    (line,) = [line for line in axes.lines if line.get_label().startswith(label_prefix)]
    points = np.transpose(line.get_data_3d() if axes.name == "3d" else line.get_data())
    return points[np.isfinite(points).all(1)]


def get_axis_limits(axes):
    """Return the lower and upper limit of each axis of `axes`, [d, 2]."""
    return np.array([getattr(axes, f"get_{name}lim")() for name in ("xyz" if axes.name == "3d" else "xy")])


def render_svg(figure):
    """Return `figure` as SVG text."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg")
    return buffer.getvalue()
