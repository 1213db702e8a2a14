"""A task as a PettingZoo `ParallelEnv` that simulates one episode at a time."""

import secrets
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv
from torch import Tensor

from flockwise.config.base import check_seed
from flockwise.config.commands import SEED
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.features import features
from flockwise.scenarios.task import Task
from flockwise.world.episodes import Stream
from flockwise.world.state import State

Vector = NDArray[np.float32]
Observations = dict[str, Vector]
Infos = dict[str, dict[str, Any]]

RANDOM_START_COUNT = 2**48  # large enough that unseeded copies do not sample overlapping episode ranges


class SwarmEnv(ParallelEnv):
    """A PettingZoo environment for the episodes of `scenario` in `stream`.

    - An observation, `[inputs]`, is the task's `inputs` as a policy receives them, including noise.
    - An action, `[d]`, is an acceleration in m/s², which the simulator clips to its limits.
    - A reward is the step's negated cost divided by the number of agents, so that an episode's rewards sum to
      its negated cost.
    - Every agent stays in `agents` until all are truncated at the horizon, because vectorized learners need a
      fixed set of agents and the task has no terminal state. An agent that has not started, or has dropped
      out, observes zeros. Its action is ignored, and its info has `alive=False`.

    Attributes:
        episode_seed: The seed of the current episode.
        episode: The index of the current episode in `stream`; None before the first `reset`.
    """

    render_mode = None

    def __init__(self, scenario: Task, stream: Stream) -> None:
        self.scenario = scenario
        self.stream = stream
        self.episode_seed = SEED
        self.episode: int | None = None
        self.metadata = {"name": f"flockwise_{scenario.name}", "render_modes": [], "is_parallelizable": True}
        self.possible_agents = [f"agent_{index}" for index in range(scenario.agents)]
        self.agents: list[str] = []
        self._state: State | None = None

        # The size of `state.task` is known only from a sampled episode.
        example_state = scenario.reset(scenario.sample(1, SEED, stream))
        self._task_names = sorted(example_state.task)
        # A layout may be in map coordinates, which exceed the precision of float32.
        self._origin = example_state.positions.mean(1, keepdim=True) if scenario.layout else 0.0
        self.state_space = _create_box(np.inf, len(self._flatten_state(example_state)))
        observation_space = _create_box(np.inf, scenario.input_size(scenario.inputs))
        action_space = _create_box(scenario.max_acceleration, scenario.dimensions)
        self.observation_spaces = dict.fromkeys(self.possible_agents, observation_space)
        self.action_spaces = dict.fromkeys(self.possible_agents, action_space)

    def observation_space(self, agent: str) -> Box:
        """Return the observation space of `agent`: an unbounded box of shape `[inputs]`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        """Return the action space of `agent`: a box `[d]` bounded by `scenario.max_acceleration`."""
        return self.action_spaces[agent]

    @torch.no_grad()
    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Start an episode: by default, the next one in the stream.

        Until `seed` or an episode index is given, the training stream starts at a random index, so that
        parallel workers do not repeat each other's episodes.

        Args:
            seed: Selects episode 0 of this seed.
            options: `{"episode": n}` selects episode `n`.

        Returns:
            The observations and the infos, by agent.

        Raises:
            FlockwiseError: If `seed` or the episode index is invalid.
        """
        episode = (options or {}).get("episode")
        if episode is None:
            episode = self._select_next_episode() if seed is None else 0
        if not isinstance(episode, Integral) or int(episode) < 0:
            raise FlockwiseError(f"the option episode={episode!r:.60}: must be a non-negative integer")
        if seed is not None:
            check_seed(seed)
            self.episode_seed = int(seed)
        self.episode = int(episode)
        episodes = self.scenario.sample([self.episode], self.episode_seed, self.stream)
        self._state = self.scenario.reset(episodes)
        self.agents = list(self.possible_agents)
        return self._compute_observations(self._state), self._build_infos(self._state)

    @torch.no_grad()
    def step(
        self, actions: Mapping[str, ArrayLike]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Advance the episode by one step.

        Args:
            actions: An acceleration `[d]` in m/s² for each of `agents`.

        Returns:
            The observations, rewards, terminations, truncations and infos, by agent.

        Raises:
            FlockwiseError: If no episode is running, or an action is missing or invalid.
        """
        if self._state is None or not self.agents:
            raise FlockwiseError("no episode is running; call reset() before step()")
        scenario = self.scenario
        # `scenario.step` is split in two, because the cost depends on the applied actions.
        controls = scenario.compute_controls(self._state, self._stack_actions(actions))
        applied_actions = scenario.compute_accelerations(self._state, controls)
        cost = sum(part.item() for part in scenario.costs(self._state, applied_actions).values())
        self._state = scenario.advance_state(self._state, controls)

        is_truncated = self._state.step == scenario.steps
        rewards = dict.fromkeys(self.agents, -cost / scenario.agents)
        terminations = dict.fromkeys(self.agents, False)
        truncations = dict.fromkeys(self.agents, is_truncated)
        if is_truncated:
            self.agents = []
        return (
            self._compute_observations(self._state),
            rewards,
            terminations,
            truncations,
            self._build_infos(self._state),
        )

    def state(self) -> Vector:
        """Return the noise-free global state as one vector, for a centralized critic.

        Returns:
            The concatenation of the positions `[agents, d]`, relative to the centre of any layout; the
            velocities `[agents, d]`; the alive mask `[agents]`; the task's state, sorted by name; and the
            elapsed fraction of the episode.

        Raises:
            FlockwiseError: If `reset` has not been called.
        """
        if self._state is None:
            raise FlockwiseError("there is no state yet; call reset() before state()")
        return self._flatten_state(self._state)

    def render(self) -> None:
        """Do nothing, because the environment has no render mode."""

    def _select_next_episode(self) -> int:
        if self.episode is not None:
            return self.episode + 1
        return secrets.randbelow(RANDOM_START_COUNT) if self.stream == Stream.TRAINING else 0

    def _compute_observations(self, state: State) -> Observations:
        scenario = self.scenario
        beacons = scenario.world.create_network(state, scenario.world.create_channel()).build_inbox()
        inputs = features(scenario.inputs, scenario.compute_observation(state), beacons)
        inputs = inputs.where(_get_alive_mask(state)[:, None], 0)
        return dict(zip(self.possible_agents, inputs.contiguous().numpy(), strict=True))

    def _build_infos(self, state: State) -> Infos:
        alive_flags = zip(self.possible_agents, _get_alive_mask(state).tolist(), strict=True)
        return {agent: {"alive": alive} for agent, alive in alive_flags}

    def _flatten_state(self, state: State) -> Vector:
        parts = [
            state.positions - self._origin,
            state.velocities,
            _get_alive_mask(state),
            *(state.task[name] for name in self._task_names),
            torch.tensor(state.step / self.scenario.steps),
        ]
        return torch.cat([part.flatten().float() for part in parts]).numpy()

    def _stack_actions(self, actions: Mapping[str, ArrayLike]) -> Tensor:
        """Return `actions` as [1, agents, d], or raise `FlockwiseError` for the first invalid action."""
        if not isinstance(actions, Mapping):
            raise FlockwiseError(f"step takes a dict from agents to actions, not a {type(actions).__name__}")
        for agent in actions:
            if agent not in self.action_spaces:
                agent_range = f"{self.possible_agents[0]} to {self.possible_agents[-1]}"
                raise FlockwiseError(
                    f"there is an action for {agent!r:.60}, but the agents are {agent_range}"
                )
        rows = [self._parse_action(agent, actions) for agent in self.possible_agents]
        stacked = torch.from_numpy(np.array(rows)).float()
        is_finite = stacked.isfinite().all(1).tolist()
        if not all(is_finite):
            agent = self.possible_agents[is_finite.index(False)]
            raise FlockwiseError(f"the action of {agent} is not finite in float32: {actions[agent]!r}")
        return stacked[None]

    def _parse_action(self, agent: str, actions: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
        """Return `actions[agent]` as an array [d], or raise `FlockwiseError`."""
        if agent not in actions:
            raise FlockwiseError(f"there is no action for {agent}; give one for each of env.agents")
        try:
            action = np.asarray(actions[agent], np.float64)
        except (TypeError, ValueError, RuntimeError) as error:  # RuntimeError: a tensor requires grad
            raise FlockwiseError(f"the action of {agent} is not an array of numbers: {error}") from None
        expected_shape = (self.scenario.dimensions,)
        if action.shape != expected_shape:
            raise FlockwiseError(f"the action of {agent} has shape {action.shape}, not {expected_shape}")
        return action


def _create_box(bound: float, size: int) -> Box:
    return Box(-bound, bound, (size,), np.float32)


def _get_alive_mask(state: State) -> Tensor:
    """Return [agents]: the agents that are alive in the single episode of `state`."""
    if state.alive is None:
        return torch.ones(state.positions.shape[1], dtype=torch.bool)
    return state.alive[0]
