"""The full simulator state at one step, and each agent's observation of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from flockwise.network.neighborhood import Detections
from flockwise.ops.capacity import Capacities
from flockwise.ops.graph import Graph
from flockwise.ops.scatter import gather, scatter_sum
from flockwise.ops.search import NeighborList, build_radius_graph, compute_nearest_distances
from flockwise.world.dynamics import Kinematics
from flockwise.world.episodes import Episodes
from flockwise.world.lifecycle import LifecycleSchedule
from flockwise.world.obstacles import Obstacles


def to_agents_last(vectors: Tensor) -> Tensor:
    """Return `vectors` [..., agents, d] with stride 1 on the agent axis, for vectorisation."""
    if vectors.stride(-2) == 1:
        return vectors
    return vectors.movedim(-1, 0).contiguous().movedim(0, -1)


def select_tensor(condition: bool | Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """Return `if_true` or `if_false` by a condition on `State.step`, which is an int or a tensor."""
    if isinstance(condition, Tensor):
        return if_true.where(condition, if_false)
    return if_true if condition else if_false


class Geometry(NamedTuple):
    """The results of a step's spatial queries, shared by the radio, sensors, guard, costs and metrics."""

    graph: Graph
    neighbors: NeighborList | None = None
    """For a radius graph: all pairs of bodies, alive or not, within the largest range."""
    obstacle_points: Detections | None = None
    clearances: Tensor | None = None


@dataclass(frozen=True)
class State:
    """The full simulator state of a batch of episodes at one step.

    `Task.reset` and `Task.step` return it, and a task's methods receive it. It is immutable. Agent `i` of
    episode `e` is node `e * agents + i`.

    A compiled step uses a *padded* state, in which `capacities` is set, `step` is a tensor, and every list
    has a fixed length and a mask.
    """

    step: Any
    """The step index, an int; in a padded state, an int64 scalar tensor."""
    positions: Tensor
    """The positions, in metres and float64, of shape `[episodes, agents, d]`."""
    velocities: Tensor
    """The velocities, in m/s, of shape `[episodes, agents, d]`."""
    task: Mapping[str, Tensor]
    """The task-specific tensors that `Task.start_task` or `Task.advance_task` returned, by name."""
    link_positions: Tensor
    """The positions `[episodes, agents, d]` at which the communication graph was last rebuilt."""
    episodes: Episodes
    """The episodes that are simulated."""
    lifecycle: LifecycleSchedule | None
    """The steps at which agents start, reboot and drop out; None if all are always alive."""
    obstacles: Obstacles | None
    """The spatial index of the obstacles; None without obstacles."""
    capacities: Capacities | None = None
    """The fixed list lengths of a padded state; None in an eager one."""
    stored_hits: Tensor | None = None
    """The guard's memory of ray hits, of shape `[2, sectors, nodes]`; None unless it senses by rays."""
    headings: Tensor | None = None
    """The headings, in radians, of shape `[episodes, agents]`; None unless the dynamics have one."""
    geometry: Geometry = field(default=None)  # type: ignore[assignment]
    """The results of this step's neighbour search and obstacle query, which the simulator sets."""

    @property
    def kinematics(self) -> Kinematics:
        """The `velocities` and `headings`, as the dynamics take them."""
        return Kinematics(self.velocities, self.headings)

    @property
    def graph(self) -> Graph:
        """The communication links between the agents that are alive."""
        return self.geometry.graph

    @property
    def obstacle_points(self) -> Detections | None:
        """The obstacle sensor's output without noise; None without obstacles."""
        return self.geometry.obstacle_points

    @property
    def references(self) -> Tensor | None:
        """Each agent's reading `[episodes, agents, d]` of the reference velocity, in m/s, or None."""
        return self.task.get("references")

    @property
    def biases(self) -> Tensor | None:
        """The errors `[episodes, agents, d]` of `references`, in m/s; None in a replay or without them."""
        return self.task.get("biases")

    @cached_property
    def alive(self) -> Tensor | None:
        """The mask `[episodes, agents]` of agents that have started and not dropped out; None if all."""
        return self.lifecycle.is_alive(self.step) if self.lifecycle else None

    @cached_property
    def nearest_distances(self) -> Tensor:
        """The distance `[episodes, agents]`, in metres, to the nearest other agent, alive or not."""
        return compute_nearest_distances(self.positions, self.graph, self.capacities)

    @cached_property
    def separation(self) -> Tensor:
        """The minimum distance `[episodes]`, in metres, between two agents, alive or not."""
        if self.geometry.neighbors and self.capacities is None:
            separation = self.geometry.neighbors.compute_nearest_distances().amin(1)
            if separation.isfinite().all():
                return separation
        return self.nearest_distances.amin(1)

    @property
    def clearances(self) -> Tensor:
        """The distance `[episodes, agents]`, in metres, to the nearest obstacle in range, or infinity."""
        if self.geometry.clearances is None:
            return torch.full_like(self.velocities[..., 0], torch.inf)
        return self.geometry.clearances

    @cached_property
    def components(self) -> Tensor:
        """The label of each node's connected component in `graph`, of shape `[nodes]`."""
        return self.graph.label_components(self.capacities)

    @cached_property
    def component_sizes(self) -> Tensor:
        """The node count of each node's connected component, in float32, of shape `[nodes]`."""
        ones = torch.ones_like(self.graph.degrees)
        return gather(scatter_sum(ones, self.components, self.graph.nodes), self.components)

    def find_pairs(self, radius: float) -> Graph:
        """Find the pairs of agents within `radius` of each other, alive or not.

        Args:
            radius: The maximum distance, in metres.

        Returns:
            A graph with an edge in each direction for every pair.
        """
        if (neighbors := self.geometry.neighbors) and radius <= neighbors.radius:
            return neighbors.select_within(radius)
        return build_radius_graph(self.positions, radius, self.capacities)

    def has_body_within(self, distance: float) -> Tensor:
        """Test whether another agent, alive or not, is nearer than `distance`.

        Args:
            distance: The threshold, in metres.

        Returns:
            A boolean tensor of shape `[episodes, agents]`.
        """
        if (neighbors := self.geometry.neighbors) and distance <= neighbors.radius:
            return neighbors.compute_nearest_distances() < distance
        return self.nearest_distances < distance

    def select_step(self, sequence: Tensor) -> Tensor:
        """Index a time series by `step`, in a way that a compiled step can trace.

        Args:
            sequence: A tensor of shape `[episodes, steps, ...]`.

        Returns:
            This step's entry, or the last entry after the end of `sequence`, of shape `[episodes, ...]`.
        """
        last_index = sequence.shape[1] - 1
        if isinstance(self.step, Tensor):
            return sequence.index_select(1, self.step.clamp_max(last_index)[None])[:, 0]
        return sequence[:, min(self.step, last_index)]

    def mean(self, values: Tensor) -> Tensor:
        """Average `values` over the agents that are alive.

        Args:
            values: A tensor of shape `[episodes, agents, ...]`.

        Returns:
            The mean, of shape `[episodes, ...]`; 0 in an episode in which no agent is alive.
        """
        if self.alive is None:
            return values.mean(1)
        alive = self.alive.view(*self.alive.shape, *[1] * (values.ndim - 2))
        return values.where(alive, 0).sum(1) / alive.sum(1).clamp_min(1)

    def detach(self) -> Self:
        """Detach the state from the autograd graph, as truncated backpropagation requires.

        Returns:
            A copy with the same values and no gradient history.
        """
        positions = self.positions.detach()
        geometry = self.geometry
        if points := geometry.obstacle_points:
            geometry = geometry._replace(obstacle_points=replace(points, offsets=points.offsets.detach()))
        return replace(
            self,
            positions=positions,
            velocities=self.velocities.detach(),
            headings=None if self.headings is None else self.headings.detach(),
            task={name: values.detach() for name, values in self.task.items()},
            link_positions=positions
            if self.link_positions is self.positions
            else self.link_positions.detach(),
            geometry=geometry,
        )


class Observation(SimpleNamespace):
    """Each agent's observation of itself and its task, including sensor noise.

    Each entry that `Task.observe` returns is an attribute of shape `[agents, size]`, with one row for each
    agent of each episode. `Navigation`, for example, provides `velocity` and `goal`. Indexing with a slice
    selects agents.

    Args:
        velocity: The agents' velocities.
        reference: The agents' readings of the reference velocity.
        **others: The task's other observations, by name.
    """

    velocity: Tensor | None
    """The agent's velocity, in m/s, of shape `[agents, d]`; None if the task does not observe it."""
    reference: Tensor | None
    """The agent's reading of the reference velocity, in m/s, of shape `[agents, d]`, or None."""
    obstacles: Detections
    """The obstacle points that the agent detects. Only a task that `senses_obstacles` sets it."""

    def __init__(
        self, velocity: Tensor | None = None, reference: Tensor | None = None, **others: Any
    ) -> None:
        super().__init__(velocity=velocity, reference=reference, **others)

    def __getitem__(self, agents: slice) -> "Observation":
        return Observation(**{name: part[agents] for name, part in vars(self).items() if part is not None})

    def get_velocity_and_reference(self) -> tuple[Tensor, Tensor]:
        """Return `velocity` and `reference`, for a controller whose scenarios provide both.

        Returns:
            Two tensors of shape `[agents, d]`, in m/s.
        """
        assert self.velocity is not None and self.reference is not None
        return self.velocity, self.reference
