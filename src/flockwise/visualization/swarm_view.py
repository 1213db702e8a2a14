"""A snapshot of a swarm: its agents, links, velocities and near misses, and any goals and obstacles."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flockwise.checkpoints.trajectory import Trajectory
from flockwise.visualization.axes import escape_label, set_axis_labels, set_view_limits
from flockwise.visualization.camera import create_camera
from flockwise.visualization.figure_sizes import compute_building_figure_size, compute_figure_size
from flockwise.visualization.history import EpisodeHistory, get_link_endpoints
from flockwise.visualization.layers import build_heading_lines, build_route_lines, select_marker_points
from flockwise.visualization.obstacles import draw_floor
from flockwise.visualization.panels import LEGEND_BELOW, Panels
from flockwise.visualization.primitives import build_arrows, draw_line, join_curves, set_line_points
from flockwise.visualization.style import get_line_style
from flockwise.visualization.swarm_style import add_landmarks, can_show_details, create_layer_styles
from flockwise.world.state import State

MAX_GOAL_LINES = 64  # more lines from agents to their goals are illegible
MAX_ARROWS = 200
# As fractions of the view's largest half-extent.
MEAN_ARROW_LENGTH = 0.06
MAX_HEAD_LENGTH = 0.015


def plot_swarm(
    trajectory: Trajectory,
    episode: int = 0,
    step: int = -1,
    *,
    ax: Axes | None = None,
    label: str | None = None,
) -> Figure:
    """Plot the swarm at one step: agents, links, velocities, near misses, and any goals and obstacles.

    With goals or obstacles, the axes are world coordinates in metres, and agents are drawn to scale.
    Otherwise they are centred on the live agents. If the episode has them, the plot also shows the headings,
    the agents that yield and, in place of the velocities, the routes of up to 64 agents.

    Args:
        trajectory: A result of `simulate`.
        episode: The index of the episode in `trajectory`.
        step: The index of the step. A negative index counts from the end.
        ax: The axes to draw into, with `projection="3d"` for a 3-D scenario. By default a new figure is
            created.
        label: The name in the title. By default, the controller's name.

    Returns:
        The new figure, or the figure of `ax`.

    Raises:
        FlockwiseError: If `episode` is out of range, or `ax` does not match the scenario's dimensions.
    """
    history = EpisodeHistory(trajectory, episode, step)
    view = SwarmView(history, [history.state.step], ax, label)
    view.show_state(history.state)
    return view.figure


class SwarmView:
    """A panel that can show any of `steps` of `history`. Its scale is constant over the episode."""

    def __init__(
        self, history: EpisodeHistory, steps: list[int], ax: Axes | None = None, label: str | None = None
    ) -> None:
        self._history = history
        self._name = escape_label(history.controller if label is None else label)
        self._origins, self._centre, self._half_extents = create_camera(history)
        self._route_agents = history.subsample_agents(MAX_GOAL_LINES)
        self._arrow_agents = history.subsample_agents(MAX_ARROWS)
        self._arrow_seconds = _compute_arrow_seconds(history, self._arrow_agents, self._half_extents)

        size = compute_building_figure_size(history) or compute_figure_size(self._half_extents)
        panels = Panels.get_or_create(ax, size=size, is_3d=history.is_3d)
        self.figure = panels.figure
        (self._axes,) = panels.axes
        styles = create_layer_styles(history, get_line_style(history.controller)["color"])
        no_points = np.empty((0, history.dimensions))
        self._lines = {
            layer: draw_line(self._axes, no_points, styles[layer], text)
            for layer, text in self._select_layers(steps).items()
        }
        add_landmarks(self._axes, history, self._lines)
        set_view_limits(self._axes, self._centre, self._half_extents)
        draw_floor(self._axes, history)
        label_suffix = "(m)" if history.has_landmarks else "from the centre (m)"
        set_axis_labels(self._axes, history.dimensions, label_suffix)
        self._axes.grid(False)
        self._title = self._axes.set_title(" ", loc="left", fontsize="medium")
        panels.add_legend(LEGEND_BELOW, column_count=4, axes_location="upper right")

    @property
    def animated_artists(self) -> list[Artist]:
        """The artists that `show_state` updates, in drawing order."""
        return [*sorted(self._lines.values(), key=Artist.get_zorder), self._title]

    def show_state(self, state: State, is_fast_forward: bool = False) -> None:
        """Update every layer and the title to show `state`."""
        for layer, line in self._lines.items():
            set_line_points(line, self._compute_layer_points(layer, state))
        title = self._format_title(state.step)
        self._title.set_text(f"{title} (fast forward)" if is_fast_forward else title)

    def _format_title(self, step: int) -> str:
        history = self._history
        counts = "1 agent" if history.agent_count == 1 else f"{history.agent_count:,} agents"
        if not history.alive.all():
            counts = f"{np.count_nonzero(history.alive[step]):,} of {counts} alive"
        if history.goal_counts is not None:
            counts += f", goals reached: {history.goal_counts[step].sum():,}"
        elif history.covered is not None:
            covered = history.covered[step]
            counts += f", {np.count_nonzero(covered):,} of {len(covered):,} goals covered"
        elif history.arrived is not None:
            counts += f", {np.count_nonzero(history.arrived[step]):,} arrived"
        return f"{self._name}, {counts}, t = {history.times[step]:.2f} s"

    def _select_layers(self, steps: list[int]) -> dict[str, str]:
        """Return the legend label of each layer that is needed for `steps`."""
        history = self._history
        scenario = history.scenario
        has_live_agents = history.alive[steps].any()
        has_active_agents = history.get_active_mask(steps).any()
        has_targets = has_live_agents and history.target_positions is not None and can_show_details(history)
        has_goal_lines = has_targets and history.arrived is not None and history.agent_count <= MAX_GOAL_LINES
        has_routes = has_active_agents and can_show_details(history) and history.has_routes
        is_needed = {
            "agent": has_active_agents,
            "arrived": history.get_arrived_mask(steps).any(),
            "yielding": history.yielding[steps].any(),
            "not yet started": history.get_pending_mask(steps).any(),
            "dropped out": history.dropped_out[steps].any(),
            "heading": history.headings is not None and can_show_details(history),
            history.target_layer: has_targets,
            "covered goal": has_targets and history.covered is not None and history.covered[steps].any(),
            "route": has_routes,
            "way to goal": has_goal_lines and has_active_agents and not has_routes,
            "link": can_show_details(history) and (history.alive[steps].sum(1) > 1).any(),
            "velocity": has_active_agents and self._arrow_seconds > 0 and not has_routes,
            "near miss": history.agent_count > 1 and scenario.measure_separation(history.state) is not None,
        }
        labels = {
            "velocity": f"velocity × {self._arrow_seconds:g} s",
            "near miss": f"near miss (< {scenario.safe_distance:g} m)",
        }
        if len(self._route_agents) < history.agent_count:
            labels["route"] = f"route, of {len(self._route_agents)} agents"
        return {layer: labels.get(layer, layer) for layer in is_needed if is_needed[layer]}

    def _compute_layer_points(self, layer: str, state: State) -> np.ndarray:
        """Return the points [n, d] of `layer` in `state`, relative to the camera's origin."""
        history = self._history
        step = state.step
        origin = self._origins[step]
        positions = history.positions[step] - origin
        match layer:
            case "link":
                return join_curves(get_link_endpoints(state) - origin)
            case "velocity":
                agents = self._arrow_agents[history.get_active_mask(step)[self._arrow_agents]]
                vectors = self._arrow_seconds * history.velocities[step, agents]
                max_head_length = MAX_HEAD_LENGTH * self._half_extents.max()
                return join_curves(build_arrows(self._axes, positions[agents], vectors, max_head_length))
            case "way to goal":
                goals = np.broadcast_to(history.targets["positions"][step] - origin, positions.shape)
                return join_curves(np.stack([positions, goals], 1)[history.get_active_mask(step)])
            case "route":
                agents = self._route_agents[history.get_active_mask(step)[self._route_agents]]
                return build_route_lines(history, state, agents) - origin
            case "heading":
                return build_heading_lines(history, step) - origin
            case "near miss":
                points = positions[state.nearest_distances[0].numpy() < history.scenario.safe_distance]
            case _:
                points = select_marker_points(history, step)[layer] - origin
        # 3-D axes do not clip markers to their limits.
        return points[(np.abs(points - self._centre) <= self._half_extents).all(1)]


def _compute_arrow_seconds(
    history: EpisodeHistory, agent_indices: np.ndarray, half_extents: np.ndarray
) -> float:
    """Return the factor in seconds from velocity to arrow length, rounded to one significant digit.

    It is 0 if none of `agent_indices` moves while it is active.
    """
    is_active = history.get_active_mask(slice(None))[:, agent_indices]
    speeds = np.linalg.norm(history.velocities[:, agent_indices], axis=-1)[is_active]
    if not speeds.any():
        return 0.0
    # Deadlocked agents would bias an unweighted mean toward zero.
    typical_speed = np.average(speeds, weights=speeds) if history.has_goals else speeds.mean()
    # An arrow must extend beyond its agent's marker.
    length = max(MEAN_ARROW_LENGTH * half_extents.max(), history.marker_diameters.get("agent", 0))
    return float(f"{length / typical_speed:.1g}")
