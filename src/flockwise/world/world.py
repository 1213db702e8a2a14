"""The simulator that all tasks share: dynamics, actuators, sensors, lifecycle and communication links.

Every method is a pure function of a `State`, and all randomness comes from its `Episodes`. On a padded state
no method reads a tensor on the host, so a step can be traced, compiled and captured.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from flockwise.network.channel import Channel
from flockwise.network.neighborhood import Detections
from flockwise.network.network import Network
from flockwise.ops import random_streams
from flockwise.ops.capacity import Capacities
from flockwise.ops.graph import Graph
from flockwise.ops.search import NeighborList, build_nearest_graph, build_radius_graph
from flockwise.runtime.errors import FlockwiseError
from flockwise.world import hit_memory, motion, sensors
from flockwise.world.configuration import WorldConfiguration
from flockwise.world.dynamics import DoubleIntegrator, Kinematics, create_dynamics
from flockwise.world.episodes import Episodes
from flockwise.world.guard import Guard
from flockwise.world.lifecycle import sample_lifecycle
from flockwise.world.obstacles import Obstacles
from flockwise.world.state import Geometry, State, select_tensor, to_agents_last


class World:
    """The simulator of one scenario's `settings`. It holds no mutable state."""

    def __init__(self, settings: WorldConfiguration) -> None:
        self.settings = settings
        self.dynamics = create_dynamics(settings)
        self.guard = Guard.from_settings(settings) if settings.guard else None
        self.hit_memory = self.guard.create_hit_memory(settings.obstacle_range) if self.guard else None
        self.noise_deviation = settings.deviation(settings.observation_noise)

    def reset(self, episodes: Episodes, capacities: Capacities | None = None) -> State:
        """Return the state at step 0; with `capacities`, a padded one, whose step counter is a tensor."""
        settings = self.settings
        _, agents, dimensions = episodes.positions.shape
        if (agents, dimensions) != (settings.agents, settings.dimensions):
            raise FlockwiseError(
                f"the episodes have {agents} agents in {dimensions}-D, but the scenario has "
                f"{settings.agents} in {settings.dimensions}-D"
            )
        positions = to_agents_last(episodes.positions)
        velocities, headings = self._create_initial_kinematics(episodes)
        state = State(
            step=0 if capacities is None else episodes.keys.new_zeros(()),
            positions=positions,
            velocities=velocities,
            headings=headings,
            task=episodes.task,
            link_positions=positions,
            episodes=episodes,
            lifecycle=sample_lifecycle(settings, episodes),
            obstacles=Obstacles.from_arrays(episodes.task, dimensions, settings.obstacle_range, agents),
            capacities=capacities,
        )
        if self.hit_memory and state.obstacles:
            stored_hits = velocities.new_zeros(2, hit_memory.SECTOR_COUNT, len(episodes) * agents)
            state = replace(state, stored_hits=stored_hits)
        return self.update_geometry(state)

    def compute_controls(self, state: State, actions: Tensor) -> Tensor:
        """Return the controls [episodes, agents, d] that result from the requested `actions`.

        The guard and the actuator limits are applied. An agent has zero controls before it starts, and
        brakes after it drops out.
        """
        actions = to_agents_last(actions.float())
        kinematics = state.kinematics
        if self.guard:
            sensed, hits, recalled_hits = self._sense_guard_inputs(state)
            obstacles = [hits] if hits else []
            if recalled_hits is not None:
                obstacles.append(hit_memory.build_detections(recalled_hits))
            bodies = self._sense_bodies(state, self.noise_deviation)
            controls = self.guard(actions.flatten(0, 1), sensed, bodies, *obstacles).view_as(actions)
        else:
            controls = self.dynamics.convert_actions(actions, kinematics)
        if state.lifecycle is None or state.alive is None:
            return self.dynamics.limit_controls(controls, kinematics)
        stopped = state.lifecycle.is_stopped(state.step)[..., None]
        controls = self.compute_braking(kinematics).where(stopped, controls)
        return self.dynamics.limit_controls(controls, kinematics).where(stopped | state.alive[..., None], 0)

    def compute_unguarded_accelerations(self, state: State, actions: Tensor) -> Tensor:
        """Return the accelerations [episodes, agents, d] that `actions` give with only the limits."""
        dynamics, kinematics = self.dynamics, state.kinematics
        controls = dynamics.limit_controls(dynamics.convert_actions(actions, kinematics), kinematics)
        return dynamics.compute_accelerations(controls, kinematics)

    def compute_braking(self, kinematics: Kinematics) -> Tensor:
        """Return the controls [..., d], before the limits, by which a failed agent stops."""
        velocities = kinematics.velocities
        action = (
            self.guard.compute_braking_action(velocities)
            if self.guard
            else -velocities / self.settings.sample_time
        )
        return self.dynamics.convert_actions(action, kinematics)

    def check_safety_invariant(self, state: State) -> Tensor:
        """Return [episodes]: whether `state` satisfies the precondition of the guard's safety guarantee."""
        assert self.guard
        nearest_points = sensors.get_obstacle_points(state)
        if state.obstacles and self.settings.ray_count:
            nearest_points, _ = state.obstacles.detect_points(state.positions, 0, state.capacities)
        is_safe = self.guard.check_invariant(
            state.velocities.flatten(0, 1), self._sense_bodies(state, 0.0), nearest_points
        )
        is_safe = is_safe.view(len(state.positions), -1)
        if state.lifecycle is not None:  # an agent that has not started cannot brake
            is_safe &= (state.lifecycle.start_step <= state.step) | (state.velocities == 0).all(-1)
        return is_safe.all(1)

    def store_ray_hits(self, state: State) -> State:
        """Return `state` with this step's ray hits added to the guard's memory, for the next step."""
        if state.stored_hits is None:
            return state
        (velocities, _), hits, recalled_hits = self._sense_guard_inputs(state)
        assert self.hit_memory and hits and recalled_hits is not None
        return replace(state, stored_hits=self.hit_memory.store_hits(recalled_hits, hits, velocities))

    def integrate_motion(self, state: State, controls: Tensor) -> tuple[Tensor, Kinematics]:
        """Return the next positions [episodes, agents, d], velocities and headings under `controls`."""
        kinematics = self.dynamics.integrate_kinematics(controls, state.kinematics)
        if self.settings.has_fixed_positions:
            return state.positions, kinematics
        return self.dynamics.integrate_positions(state.positions, controls, state.kinematics), kinematics

    def build_next_state(
        self, state: State, positions: Tensor, velocities: Tensor, headings: Tensor | None
    ) -> State:
        """Return the state one step after `state`, with these `positions`, `velocities` and `headings`."""
        step = state.step + 1
        link_positions = positions
        if (period := self.settings.rebuild_every) > 1:
            link_positions = select_tensor(step % period == 0, positions.detach(), state.link_positions)
        next_state = replace(
            state,
            step=step,
            positions=positions,
            velocities=velocities,
            headings=headings,
            link_positions=link_positions,
        )
        if state.lifecycle is None and link_positions is state.link_positions:
            return (
                next_state if positions is state.positions else self.update_geometry(next_state, state.graph)
            )
        return self.update_geometry(next_state)

    def update_geometry(self, state: State, graph: Graph | None = None) -> State:
        """Return `state` with the step's one neighbour search and one obstacle query; `graph` is reused."""
        settings = self.settings
        rebuilds_every_step = settings.rebuild_every == 1
        neighbors = None
        if settings.graph == "radius" and rebuilds_every_step:
            neighbors = NeighborList.search(state.positions, self._get_search_radius(state), state.capacities)
            graph = neighbors.select_within(settings.radius).select_nodes(state.alive)
        elif graph is None:
            graph = self.build_graph(state.link_positions, state.alive, state.capacities)
        if not rebuilds_every_step:
            graph = replace(graph, nearest=None)
        if state.obstacles is None:
            return replace(state, geometry=Geometry(graph, neighbors))
        points, clearances = state.obstacles.detect_points(
            state.positions, settings.ray_count, state.capacities, state.headings
        )
        return replace(state, geometry=Geometry(graph, neighbors, points, clearances))

    def build_graph(
        self, positions: Tensor, alive: Tensor | None = None, capacities: Capacities | None = None
    ) -> Graph:
        """Return the radio's graph among the agents that are `alive`."""
        if self.settings.graph == "nearest":
            return build_nearest_graph(positions, self.settings.degree, alive, capacities)
        return build_radius_graph(positions, self.settings.radius, capacities).select_nodes(alive)

    def sense_obstacles(self, state: State) -> Detections:
        """Return the points that controllers receive as `obstacles`, with the sensor's noise."""
        settings = self.settings
        points = sensors.get_obstacle_points(state)
        if settings.senses_inactive_agents:
            points = sensors.add_inactive_agents(
                points, state, settings.obstacle_range, settings.safe_distance / 2
            )
        return sensors.add_noise(points, state, self.noise_deviation, "obstacles")

    def create_channel(self) -> Channel:
        """Return the radio channel before the first message."""
        return Channel(self.settings.link_loss, self.settings.max_delay)

    def create_network(self, state: State, channel: Channel) -> Network:
        """Return the network at `state`, which delivers the messages buffered in `channel`."""
        values = {"offsets": state.positions, "relative_velocities": state.velocities}
        return Network(
            state.graph,
            state.step,
            channel,
            beacons={name: values[name] for name in self.settings.beacon},
            noise=self.noise_deviation,
            agent_keys=state.episodes.agent_keys if channel.is_random or self.noise_deviation else None,
            starting=state.lifecycle.is_starting(state.step).flatten() if state.lifecycle else None,
        )

    def _create_initial_kinematics(self, episodes: Episodes) -> Kinematics:
        """Return the velocities and headings at step 0. Each velocity is possible at its heading."""
        velocities = to_agents_last(episodes.velocities)
        if self.settings.launch == "rest":
            velocities = torch.zeros_like(velocities)
        if not self.dynamics.has_heading:
            return Kinematics(velocities)
        if (headings := episodes.initial_headings) is None:
            random_headings = math.tau * (random_streams.sample_uniform(episodes.agent_keys, "heading") - 0.5)
            headings = torch.atan2(velocities[..., 1], velocities[..., 0])
            headings = headings.where((velocities != 0).any(-1), random_headings)
        headings = headings.float()
        return Kinematics(self.dynamics.project_velocities(Kinematics(velocities, headings)), headings)

    def _get_search_radius(self, state: State) -> float:
        """Return the maximum range among the radio, the guard and the detection of inactive agents."""
        settings = self.settings
        radii = [settings.radius, self.guard.reach if self.guard else 0]
        if state.lifecycle and settings.senses_inactive_agents:
            radii.append(settings.obstacle_range + settings.safe_distance / 2)
        return max(radii)

    def _sense_bodies(self, state: State, deviation: float) -> Detections:
        """Return the bodies within the guard's reach, with noise of `deviation`."""
        assert self.guard
        radius = self.guard.reach
        if state.capacities is None and not deviation and isinstance(self.dynamics, DoubleIntegrator):
            # Bodies beyond this cannot change the guard's result at the current speeds.
            relative_speed = 2 * motion.compute_max_norm(
                state.velocities - state.velocities.mean(1, keepdim=True)
            )
            radius = self.guard.compute_reach_at(motion.compute_max_norm(state.velocities), relative_speed)
        bodies = sensors.detect_bodies(state, radius, is_sorted=bool(deviation))
        return sensors.add_noise(bodies, state, deviation, "bodies")

    def _sense_guard_inputs(self, state: State) -> tuple[Kinematics, Detections | None, Tensor | None]:
        """Return the guard's noisy kinematics, by node, its obstacle points, and its recalled ray hits."""
        velocities = state.velocities
        deviation = self.noise_deviation
        if deviation:
            keys = state.episodes.agent_keys
            velocities = velocities + deviation * random_streams.sample_normal(
                keys, "velocity", state.step, self.settings.dimensions
            )
        headings = None if state.headings is None else state.headings.flatten()
        velocities = self.dynamics.project_velocities(Kinematics(velocities.flatten(0, 1), headings))
        kinematics = Kinematics(velocities, headings)
        points = state.obstacle_points and sensors.add_noise(
            state.obstacle_points, state, deviation, "obstacles"
        )
        if (stored_hits := state.stored_hits) is None or self.hit_memory is None:
            return kinematics, points, None
        if state.lifecycle is not None:
            stored_hits = stored_hits.where(~state.lifecycle.is_starting(state.step).flatten(), 0)
        return kinematics, points, self.hit_memory.recall_hits(stored_hits, velocities)
