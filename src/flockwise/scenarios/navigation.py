"""Navigation: each agent moves to its own goal among obstacles.

The defaults are the double-integrator benchmark of GCBF+ (Zhang, So, Garg and Fan, arXiv 2401.14554).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from flockwise.ops import random_streams
from flockwise.ops.capacity import Capacities
from flockwise.scenarios.navigation_episodes import NavigationEpisodes
from flockwise.scenarios.navigation_progress import (
    advance_progress,
    is_at_goal,
    start_progress,
    summarize_progress,
)
from flockwise.scenarios.navigation_sampling import GOAL_POOL_SIZE
from flockwise.scenarios.task import Tensors
from flockwise.world.episodes import Episodes
from flockwise.world.motion import SQUARED_NORM_EPSILON, normalize_vectors, squared_norm
from flockwise.world.routes import Routes, estimate_tree_bytes
from flockwise.world.state import Observation, State, to_agents_last

ROUTE_POINT_COUNT = 4
SECOND_POINT_WEIGHT = 0.25  # in the steering direction, relative to the first point's

EFFORT_WEIGHT = 0.5  # in safe distances, for an action at the limit


class Navigation(NavigationEpisodes):
    """Collision-free motion of each agent to its goal, among obstacles (`scenario=navigation`).

    The defaults are the double-integrator benchmark of GCBF+ (arXiv 2401.14554). Starts, goals and obstacles
    are sampled, or read from the files `layout`, `goals` and `map`. A policy observes its `velocity`, the
    offset to its `goal`, `obstacles`, which are `Detections`, and with `routing` the next points of
    its `route`. The keyword arguments are the `scenario.*` settings.

    Raises:
        FlockwiseError: If a setting is unknown or invalid, an input file cannot be read, a start is in
            collision, or a goal is inside an obstacle.
    """

    name = "navigation"
    identifying_arrays = ("goals",)
    beacon = ("offsets", "relative_velocities")
    inputs = ("velocity", "goal", "crowd", "obstacles")
    baselines = ("direct",)
    requirements = ("safe_fraction", "success_fraction")
    weights: ClassVar[Mapping[str, str]] = {"arrival_time": "arrived_fraction"}
    maxima = ("longest_wait",)
    sampling_cost = 40
    cost_unit = "m"
    senses_obstacles = True
    senses_inactive_agents = True

    def reset(self, episodes: Episodes, capacities: Capacities | None = None) -> State:
        """Return the state at step 0, with `arrived` and the routes for any goals that `start_task` sets."""
        state = self._revise_arrivals(super().reset(episodes, capacities), episodes.task["goals"])
        state = self._plan_routes(state) if self.routing else state
        if not self.lifelong:
            return state
        return replace(
            state, task={**state.task, "goal_counts": torch.zeros_like(state.task["travel_steps"])}
        )

    def build_next_state(
        self, state: State, positions: Tensor, velocities: Tensor, headings: Tensor | None = None
    ) -> State:
        """Return the next state, with `arrived` and the routes for the goals that `advance_task` moves."""
        goals = state.task["goals"]
        state = self._revise_arrivals(super().build_next_state(state, positions, velocities, headings), goals)
        if self.routing and state.task["goals"] is not goals and not torch.equal(state.task["goals"], goals):
            state = self._plan_routes(state)
        return self._draw_next_goals(state) if self.lifelong else state

    def start_task(self, state: State) -> Tensors:
        """Return the goals, the obstacles, and each agent's arrival and collision flags at step 0."""
        goals = to_agents_last(state.task["goals"])
        return {**state.task, "goals": goals, **start_progress(self, state, goals)}

    def advance_task(self, state: State) -> Tensors:
        """Return `state.task` with the arrival flags, collision flags, travel times and waits updated."""
        return {**state.task, **advance_progress(self, state)}

    def observe(self, state: State) -> Tensors:
        """Return each agent's `velocity`, in m/s, and the offsets to its `goal` and `route`, in metres."""
        observations = {"velocity": state.velocities, "goal": state.task["goals"] - state.positions}
        if self.routing:
            points = self._follow_routes(state, ROUTE_POINT_COUNT)
            observations["route"] = (points - state.positions[:, :, None]).flatten(2)
        return observations

    @property
    def observation_sizes(self) -> dict[str, int]:
        """The size of each observation. With `routing`, `route` is the offsets to its next four points."""
        route_size = {"route": ROUTE_POINT_COUNT * self.dimensions} if self.routing else {}
        return super().observation_sizes | route_size

    @property
    def table_bytes_per_agent(self) -> float:
        """The approximate size per agent, in bytes, of the shortest-path trees; 0 without `routing`."""
        if not self.routing:
            return 0.0
        tree_count = 1 + self.lifelong * GOAL_POOL_SIZE / self.agents
        return tree_count * estimate_tree_bytes(self.measure_extent(), self.safe_distance)

    def trace_routes(self, state: State) -> Tensor | None:
        """Return each agent's route from its present position.

        Args:
            state: The current state.

        Returns:
            Points about one safe distance apart, in metres, of shape `[episodes, agents, points, d]`. A
            route ends with its goal, which is repeated to fill the remaining points. None without `routing`.
        """
        return self._follow_routes(state, None) if self.routing else None

    @property
    def ray_count(self) -> int:
        """The number of rays of the obstacle sensor, equal to `rays`."""
        return self.rays

    def costs(self, state: State, actions: Tensor) -> Tensors:
        """Return the `distance` and `effort` costs, in metres, of shape `[episodes]`.

        With `routing`, the distance is the planner's cost along the route. It is smoothed within
        `arrival_distance`, so an agent at its goal can yield at low cost.
        """
        task = state.task
        if self.routing:
            routes = Routes.from_task(task)
            squared_distances = routes.measure_costs(state.positions, task["goals"], task["trees"]).square()
        else:
            squared_distances = squared_norm((task["goals"] - state.positions).float())[..., 0]
        distances = (squared_distances + self.arrival_distance**2).sqrt() - self.arrival_distance
        effort = EFFORT_WEIGHT * self.safe_distance * squared_norm(actions)[..., 0] / self.max_acceleration**2
        return {"distance": state.mean(distances) / self.steps, "effort": state.mean(effort) / self.steps}

    def outcomes(self, state: State) -> Tensors:
        """Return the arrival, waiting and collision metrics, and with `lifelong` the goals per second."""
        outcomes = dict(summarize_progress(self, state))
        if self.lifelong:
            del outcomes["at_goal_fraction"]
            duration = self.steps * self.sample_time
            outcomes["throughput"] = state.task["goal_counts"].double().sum(1) / duration
        return outcomes

    def targets(self, state: State) -> Tensors:
        """Return the goals as `positions`, of shape `[episodes, agents, d]`."""
        return {"positions": state.task["goals"]}

    def compute_steering_target(self, observation: Observation) -> Tensor:
        """Return the offset that an agent steers toward: its goal, or with `routing` a point along its route.

        Args:
            observation: The agents' observations.

        Returns:
            The offsets, in metres, of shape `[agents, d]`. Each is as long as the observed part of the route.
        """
        if not self.routing:
            return observation.goal
        points = observation.route.T.unflatten(0, (ROUTE_POINT_COUNT, self.dimensions))
        segments = torch.cat([points[:1], points[1:] - points[:-1]])
        length = (squared_norm(segments, 1) + SQUARED_NORM_EPSILON).sqrt().sum(0)
        return (length * normalize_vectors(points[0] + SECOND_POINT_WEIGHT * points[1], 0)).T

    def _plan_routes(self, state: State) -> State:
        """Return `state` with a tree for each agent's goal and, after those, for each of `goal_pool`."""
        task = state.task
        goals = torch.cat([task["goals"], task["goal_pool"]], 1) if self.lifelong else task["goals"]
        routes = Routes.from_goals(task, state.positions, goals, self.safe_distance, self.route_margin)
        trees = torch.arange(self.agents, device=goals.device).repeat(len(goals), 1)
        return replace(state, task={**task, **routes.to_task(), "trees": trees})

    def _follow_routes(self, state: State, point_count: int | None) -> Tensor:
        task = state.task
        return Routes.from_task(task).trace_points(state.positions, task["goals"], task["trees"], point_count)

    def _draw_next_goals(self, state: State) -> State:
        """Return `state` with a goal from `goal_pool` for each agent that is at its goal."""
        task = dict(state.task)
        pool = task["goal_pool"]
        samples = random_streams.sample_uniform(state.episodes.agent_keys, "goal", state.step)
        indices = (pool.shape[1] * samples).long()
        goals = pool.gather(1, indices[..., None].expand_as(state.positions))
        # An agent that draws a goal which it has already reached draws again at the next step.
        is_renewed = is_at_goal(self, state, task["goals"]) & ~is_at_goal(self, state, goals)
        if state.alive is not None:
            is_renewed = is_renewed & state.alive
        task["goals"] = task["goals"].where(~is_renewed[..., None], goals)
        task["goal_counts"] = task["goal_counts"] + is_renewed
        if self.routing:
            task["trees"] = task["trees"].where(~is_renewed, self.agents + indices)
        return replace(state, task=task)

    def _revise_arrivals(self, state: State, previous_goals: Tensor) -> State:
        """Return `state` with `arrived` computed again for each agent whose goal a subclass has moved."""
        goals = state.task["goals"]
        if goals is previous_goals:
            return state
        has_moved = (goals != previous_goals).any(-1)
        arrived = is_at_goal(self, state, goals).where(has_moved, state.task["arrived"])
        return replace(state, task={**state.task, "arrived": arrived})
