"""The base class of tasks, which define initial conditions, observations, costs and metrics."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from flockwise.config.base import check_seed
from flockwise.config.commands import SEED
from flockwise.network.inbox import Inbox
from flockwise.ops import random_streams
from flockwise.ops.capacity import Capacities
from flockwise.readers.headings import read_headings
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import require_memory
from flockwise.scenarios.features import AGGREGATED_INPUTS
from flockwise.world.configuration import WorldConfiguration
from flockwise.world.episodes import Episodes, Stream, create_episode_rng
from flockwise.world.obstacles import SHAPES
from flockwise.world.state import Observation, State, select_tensor, to_agents_last
from flockwise.world.world import World

Arrays = dict[str, np.ndarray]
Tensors = Mapping[str, Tensor]

# Approximate memory use of the simulator.
BYTES_PER_AGENT = 300
BYTES_PER_LINK = 60
BYTES_PER_STEP = 24


class Task(WorldConfiguration):
    """The base class of all scenarios: the initial conditions, observations, costs and metrics.

    A subclass sets `name` and `inputs`, and implements `draw`, `observe` and `costs`. The other methods are
    optional. They take a `State` and return tensors whose first axis is the episode. Average over agents with
    `State.mean`, which excludes the agents that are not alive.

    A task is immutable. Its fields, which a subclass may extend, are the `scenario.*` settings and the
    constructor's keyword arguments.

    Raises:
        FlockwiseError: If a setting is unknown or invalid, or an input file cannot be read.
    """

    # A slot is outside `__dict__`, so pydantic does not copy, pickle, compare or serialise it.
    __slots__ = ("_cache",)
    if TYPE_CHECKING:
        _cache: dict[Callable[..., Any], Any]

    inputs: ClassVar[tuple[str, ...]]
    """The input features of learned policies, as `features` takes them."""
    baselines: ClassVar[tuple[str, ...]] = ("centralized",)
    """The classical controllers that support this task; `centralized` requires an expert."""
    identifying_arrays: ClassVar[tuple[str, ...] | None] = None
    """The arrays that select this built-in task for a trajectory file without settings."""
    requirements: ClassVar[tuple[str, ...]] = ()
    """The metrics that are fractions and should be 1. Policies are ranked by them before the cost."""
    weights: ClassVar[Mapping[str, str]] = {}
    """For each outcome that is a mean over a subset of agents, the outcome that is their fraction."""
    maxima: ClassVar[tuple[str, ...]] = ()
    """The outcomes that are aggregated by their maximum over the episodes, instead of their mean."""
    sampling_cost: ClassVar[int] = 1
    """The run time of `draw` per agent, relative to a tracking scenario's."""
    cost_unit: ClassVar[str] = ""
    """The unit of the cost, for axis labels."""
    senses_obstacles: ClassVar[bool] = False
    """Whether observations include `obstacles`, the `Detections` of the `boxes` and `spheres` of `draw`."""

    @abstractmethod
    def draw(self, random: np.random.Generator) -> Arrays:
        """Sample one episode.

        Args:
            random: The generator from which all random values must be sampled.

        Returns:
            The `positions` in metres and the `velocities` in m/s, of shape `[agents, d]`, and any
            task-specific arrays, by name. Arrays named `boxes`, of shape `[k, 2d + 1]`, and `spheres`, of
            shape `[k, d + 1]`, are obstacles.
        """

    def validate_recorded_arrays(self, arrays: Tensors) -> Tensors | None:
        """Validate the task arrays of a trajectory for a replay.

        Args:
            arrays: The trajectory's arrays, by name, each of shape `[episodes, ...]`.

        Returns:
            The arrays that the replay needs, or None to validate them against the shapes from `draw`.
        """
        return None

    def start_task(self, state: State) -> Tensors:
        """Initialise the task-specific state.

        Args:
            state: The state at step 0, whose `task` has the task-specific arrays from `draw`.

        Returns:
            The tensors of `State.task`, by name; by default, `state.task` unchanged.
        """
        return state.task

    def advance_task(self, state: State) -> Tensors:
        """Update the task-specific state after a step.

        Args:
            state: The state with the new step, positions and velocities, and the previous step's `task`.

        Returns:
            The tensors of `State.task`, by name; by default, `state.task` unchanged.
        """
        return state.task

    @abstractmethod
    def observe(self, state: State) -> Tensors:
        """Return each agent's noise-free observations. `compute_observation` adds the sensor noise.

        Args:
            state: The current state.

        Returns:
            A tensor of shape `[episodes, agents, size]` for each entry of `observation_sizes`.
        """

    @abstractmethod
    def costs(self, state: State, actions: Tensor) -> Tensors:
        """Return this step's cost terms. An episode's cost is their sum over all terms and steps.

        Args:
            state: The current state.
            actions: The applied accelerations, in m/s², of shape `[episodes, agents, d]`.

        Returns:
            A tensor of shape `[episodes]` for each term, by name.
        """

    def measures(self, state: State) -> Tensors:
        """Return the metrics that `evaluate(explain=True)` averages over time; by default, none.

        Args:
            state: The current state.

        Returns:
            A tensor of shape `[episodes]` for each metric, by name.
        """
        return {}

    def outcomes(self, state: State) -> Tensors:
        """Return the metrics that every evaluation computes from the final state; by default, none.

        Args:
            state: The final state.

        Returns:
            A tensor of shape `[episodes]` for each metric, by name.
        """
        return {}

    def targets(self, state: State) -> Tensors:
        """Return the targets that plots display; by default, none.

        Args:
            state: The current state.

        Returns:
            The target `positions` in metres or `velocities` in m/s, of shape `[episodes, 1 or agents, d]`.
            Goals that any agent may take are instead `goals`, of shape `[episodes, k, d]` for any `k`,
            optionally with the boolean mask `covered`, of shape `[episodes, k]`.
        """
        return {}

    def trace_routes(self, state: State) -> Tensor | None:
        """Return the routes that plots display; by default, none.

        Args:
            state: The current state.

        Returns:
            The points of each agent's remaining route in metres, of shape `[episodes, agents, points, d]` and
            padded with its goal; or None if the agents follow no routes.
        """
        return None

    def expert(self, state: State) -> Tensor:
        """Return the centralized action, which imitation and the baseline `centralized` require.

        Args:
            state: The current state.

        Returns:
            The accelerations before the limits, in m/s², of shape `[episodes, agents, d]`.

        Raises:
            FlockwiseError: If the task does not override this method.
        """
        raise FlockwiseError(f"scenario '{self.name}' has no expert")

    def compute_local_action(self, observation: Observation, inbox: Inbox) -> Tensor:
        """Return the action of the baseline `local`, which uses beacons but no messages.

        Args:
            observation: The agents' observations.
            inbox: The agents' incoming links.

        Returns:
            The accelerations before the limits, in m/s², of shape `[agents, d]`.

        Raises:
            FlockwiseError: If the task does not override this method.
        """
        raise FlockwiseError(f"scenario '{self.name}' does not support controller=local")

    def measure_separation(self, state: State) -> Tensor | None:
        """Return the minimum distance between two agents, for the safety metrics.

        Args:
            state: The current state.

        Returns:
            The distance in metres, of shape `[episodes]`, which is infinite before `grace_steps`; or None if
            the task does not measure separation.
        """
        return select_tensor(
            state.step < self.grace_steps, torch.full_like(state.separation, torch.inf), state.separation
        )

    def crowding(self, state: State, margin: float) -> Tensor | float:
        """Return the penalty that closed-loop training adds for agents that are too close.

        Args:
            state: The current state.
            margin: The distance below which a pair is penalised, in multiples of `safe_distance`.

        Returns:
            A scalar; by default, 0.
        """
        return 0.0

    def compute_shaping_loss(self, state: State) -> Tensor | float:
        """Return the term that closed-loop training adds to this step's cost, where that has no gradient.

        Args:
            state: The current state.

        Returns:
            A scalar; by default, 0.
        """
        return 0.0

    @property
    def observation_sizes(self) -> dict[str, int]:
        """The size of each observation that `observe` returns; by default, `dimensions`."""
        return {name: self.dimensions for name in self.inputs if name not in AGGREGATED_INPUTS}

    @property
    def has_expert(self) -> bool:
        """Whether the task overrides `expert`."""
        return type(self).expert is not Task.expert

    @property
    def has_measures(self) -> bool:
        """Whether the task overrides `measures`."""
        return type(self).measures is not Task.measures

    @property
    def bytes_per_agent(self) -> float:
        """The approximate memory, in bytes, to simulate one agent, including the per-step arrays."""
        links = BYTES_PER_LINK * min(self.degree, self.agents)
        return BYTES_PER_AGENT + links + BYTES_PER_STEP * self.steps / self.agents

    @property
    def table_bytes_per_agent(self) -> float:
        """The approximate size per agent, in bytes, of lookup tables of which a step reads only a little."""
        return 0.0

    def with_agents(self, agents: int) -> Self:
        """Scale the task to another swarm size at constant density.

        Args:
            agents: The new number of agents.

        Returns:
            A copy with `agents` agents.
        """
        return self.replace(agents=agents)

    def input_size(self, inputs: Iterable[str]) -> int:
        """Count the input features of a policy.

        Args:
            inputs: The feature names.

        Returns:
            The number of columns that `features` returns for `inputs`.
        """
        return sum(self.observation_sizes.get(name, self.dimensions) for name in inputs)

    def sample(
        self, episodes: int | Iterable[int], seed: int = SEED, stream: Stream = Stream.TRAINING
    ) -> Episodes:
        """Sample a batch of episodes. Each depends only on its number, `seed` and `stream`.

        Args:
            episodes: The episode numbers, or a count `n` for the numbers 0 to `n - 1`.
            seed: The random seed, from 0 to `2**63 - 1`.
            stream: The split. The default prevents a custom training loop from using the test episodes.

        Returns:
            The episodes, on the CPU.

        Raises:
            FlockwiseError: If `episodes` or `seed` is invalid, the batch exceeds the available memory, or
                `draw` returns an array of the wrong shape.
        """
        numbers = range(episodes) if isinstance(episodes, int) else list(episodes)
        check_seed(seed)
        if not numbers or min(numbers) < 0:
            raise FlockwiseError(f"episodes {episodes}: give at least one, and no negative number")
        description = f"simulating {len(numbers):,} × {self.agents:,} agents"
        require_memory(
            len(numbers) * self.agents * self.bytes_per_agent, description, "lower scenario.agents"
        )
        keys = []
        samples = []
        for number in numbers:
            key, rng = create_episode_rng(number, seed, stream)
            keys.append(key)
            samples.append(self.draw(rng))
        tensors = {name: _stack_episodes(name, [arrays[name] for arrays in samples]) for name in samples[0]}
        for name in ("positions", "velocities"):
            self._validate_shape(f"draw gives {name}", tensors.get(name), self.dimensions)
        tensors["positions"] = tensors["positions"].double()
        if self.layout:
            tensors["positions"][:] = torch.tensor(self.read_point_files()["layout"].positions)
            if self.has_headings and (headings := read_headings(self.layout)) is not None:
                tensors["initial_headings"] = torch.tensor(headings).float().repeat(len(numbers), 1)
        velocity_tensors = {
            name: tensors[name].float() for name in ("velocities", "course", "biases") if name in tensors
        }
        return Episodes.from_tensors(tensors | velocity_tensors | {"keys": torch.tensor(keys)})

    @property
    def world(self) -> World:
        """The simulator of these settings, which is constructed on first access."""
        return self._get_cached(World)

    def reset(self, episodes: Episodes, capacities: Capacities | None = None) -> State:
        """Return the initial state of `episodes`.

        Args:
            episodes: The episodes, from `sample`.
            capacities: The list lengths of a padded state, for a compiled rollout; None for an eager state.

        Returns:
            The state at step 0.

        Raises:
            FlockwiseError: If `episodes` do not match the task's `agents` or `dimensions`.
        """
        state = self.world.reset(episodes, capacities)
        return replace(state, task=self.start_task(state))

    def step(self, state: State, actions: Tensor) -> State:
        """Advance the simulation by one `sample_time`. The function is pure and differentiable.

        Args:
            state: The current state.
            actions: The requested accelerations, in m/s², of shape `[episodes, agents, d]`. The guard and the
                actuator limits are applied to them.

        Returns:
            The next state.
        """
        return self.advance_state(state, self.compute_controls(state, actions))

    def compute_controls(self, state: State, actions: Tensor) -> Tensor:
        """Apply the guard, the actuator limits and the agent lifecycle to `actions`.

        Args:
            state: The current state.
            actions: The requested accelerations, in m/s², of shape `[episodes, agents, d]`.

        Returns:
            The controls of the `dynamics`, of the same shape. A double integrator's are its accelerations.
        """
        return self.world.compute_controls(state, actions)

    def compute_accelerations(self, state: State, controls: Tensor) -> Tensor:
        """Return the applied accelerations, which `costs` takes.

        Args:
            state: The current state.
            controls: The result of `compute_controls`, of shape `[episodes, agents, d]`.

        Returns:
            The mean accelerations over the step, in m/s², of the same shape.
        """
        return self.world.dynamics.compute_accelerations(controls, state.kinematics)

    def limit_action(self, actions: Tensor, velocities: Tensor | None = None) -> Tensor:
        """Clip `actions` to the actuator limits, without the guard.

        Args:
            actions: The requested accelerations, in m/s², of shape `[..., d]`.
            velocities: The current velocities, in m/s, of the same shape. With None, `max_speed` is ignored.

        Returns:
            The accelerations within `max_acceleration`, of the same shape.
        """
        return self.world.dynamics.limit_action(actions, velocities)

    def advance_state(self, state: State, controls: Tensor) -> State:
        """Integrate the dynamics over one `sample_time`, without applying any limit.

        Args:
            state: The current state.
            controls: The result of `compute_controls`, of shape `[episodes, agents, d]`.

        Returns:
            The next state.
        """
        positions, kinematics = self.world.integrate_motion(state, controls)
        return self.build_next_state(self.world.store_ray_hits(state), positions, *kinematics)

    def build_next_state(
        self, state: State, positions: Tensor, velocities: Tensor, headings: Tensor | None = None
    ) -> State:
        """Construct the next state from given positions and velocities, as a replay does.

        Args:
            state: The current state.
            positions: The next positions, in metres, of shape `[episodes, agents, d]`.
            velocities: The next velocities, in m/s, of the same shape.
            headings: The next headings, in radians, of shape `[episodes, agents]`, if the dynamics have one.

        Returns:
            The next state, with its graph, detections and `task` updated.
        """
        next_state = self.world.build_next_state(state, positions, velocities, headings)
        return replace(next_state, task=self.advance_task(next_state))

    def compute_observation(self, state: State) -> Observation:
        """Return the observation that a controller receives.

        Args:
            state: The current state.

        Returns:
            The result of `observe` with sensor noise, and with one row for each agent of each episode.

        Raises:
            FlockwiseError: If the names or shapes from `observe` differ from `observation_sizes`.
        """
        noise_free = self.observe(state)
        sizes = self.observation_sizes
        if noise_free.keys() != sizes.keys():
            raise FlockwiseError(
                f"scenario '{self.name}' observes {sorted(noise_free)}, but its inputs name {sorted(sizes)}"
            )
        observations: dict[str, Any] = {}
        for name, values in noise_free.items():
            self._validate_shape(f"observe gives {name}", values, sizes[name])
            values = to_agents_last(values.float())
            if self.observation_noise:
                noise = random_streams.sample_normal(state.episodes.agent_keys, name, state.step, sizes[name])
                values = values + self.deviation(self.observation_noise) * noise
            observations[name] = values.flatten(0, 1)
        if self.senses_obstacles:
            observations["obstacles"] = self.world.sense_obstacles(state)
        return Observation(**observations)

    def _get_cached[Value](self, create: Callable[[Self], Value]) -> Value:
        """Return `create(self)`, which is called once for each instance."""
        if not hasattr(self, "_cache"):
            object.__setattr__(self, "_cache", {})
        if create not in self._cache:
            self._cache[create] = create(self)
        return self._cache[create]

    def _validate_shape(self, description: str, values: Tensor | None, size: int) -> None:
        shape = None if values is None else list(values.shape[1:])
        if shape != [self.agents, size]:
            raise FlockwiseError(
                f"in scenario '{self.name}', {description} of shape {shape} per episode, "
                f"not {[self.agents, size]}; "
                "size vectors by self.dimensions, and other observations in observation_sizes"
            )


def _stack_episodes(name: str, arrays: list[np.ndarray]) -> Tensor:
    """Return [episodes, ...]. Obstacles that are one object in all episodes are stored once."""
    if name in SHAPES and all(array is arrays[0] for array in arrays):
        return torch.tensor(arrays[0]).expand(len(arrays), *arrays[0].shape)
    return torch.from_numpy(np.stack(arrays))
