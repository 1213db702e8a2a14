"""Recorded episodes, and their conversion back to scenarios, initial conditions and states."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from flockwise.checkpoints.input_files import build_scenario_without_files, create_unset_file_settings
from flockwise.checkpoints.migrations import upgrade_scenario
from flockwise.checkpoints.trajectory_file import (
    STANDARD_NAMES,
    TrajectoryContent,
    read_trajectory_file,
    write_trajectory_file,
)
from flockwise.config.commands import SEED
from flockwise.config.registry import SCENARIOS
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.world.episodes import Episodes, Stream, create_episode_rng
from flockwise.world.resolution import DERIVED_KEY
from flockwise.world.state import State

BYTES_PER_AXIS = 20  # per agent and step: one float64 and three float32 values


@dataclass(frozen=True)
class Trajectory:
    """The recorded frames of a batch of episodes, as `simulate` returns them.

    Only `positions` and `velocities` are required. `len(trajectory)` is the number of episodes, and indexing
    with a slice or a list selects episodes.
    """

    positions: Tensor
    """The positions `[episodes, steps, agents, d]` in m, as float64."""
    velocities: Tensor
    """The velocities `[episodes, steps, agents, d]` in m/s."""
    actions: Tensor | None = None
    """The applied accelerations `[episodes, steps, agents, d]` in m/s²."""
    references: Tensor | None = None
    """The reference velocities `[episodes, steps, agents, d]` in m/s, if the task has any."""
    cost: Tensor | None = None
    """The cost `[episodes]` of each episode."""
    keys: Tensor | None = None
    """The seeds `[episodes]` of the faults, with which a replay reproduces them."""
    settings: dict[str, Any] | None = None
    """The scenario's spec under the key `scenario`, and the controller's name under `controller`."""
    origin: Task | None = None
    """The simulated scenario, whose class need not be registered. It is not saved."""
    alive: Tensor | None = None
    """A mask `[episodes, steps, agents]` of the active agents, or None if all are always active."""
    task: Mapping[str, Tensor] = field(default_factory=dict)
    """The task-specific arrays that `Task.draw` sampled, `[episodes, ...]` each, by name."""
    headings: Tensor | None = None
    """The headings `[episodes, steps, agents]` in radians, or None if the dynamics have none."""
    yielding: Tensor | None = None
    """A mask `[episodes, steps, agents]` of the agents that give way, or None without a right of way."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, episodes: slice | list[int]) -> Self:
        arrays: dict[str, Any] = {
            name: array[episodes] for name, array in self._get_standard_arrays().items()
        }
        return replace(self, **arrays, task={name: array[episodes] for name, array in self.task.items()})

    @property
    def scenario(self) -> Task:
        """The recorded scenario, with the sizes of the arrays and without input files.

        If there are no `settings`, it is the built-in scenario whose `identifying_arrays` match best.
        """
        if self.origin:
            return _unset_input_files(self.origin).replace(**self.get_sizes())
        spec = self._scenario_spec or {"name": _infer_scenario_name(self.get_arrays().keys())}
        if self.settings and DERIVED_KEY not in spec:
            spec = upgrade_scenario(spec)
        scenario = build_scenario_without_files(spec | self.get_sizes())
        return _unset_input_files(scenario) if any(map(spec.get, scenario.input_files)) else scenario

    @property
    def controller(self) -> str:
        """The name of the recorded controller, or `unknown controller`."""
        return str((self.settings or {}).get("controller", "unknown controller"))

    def get_sizes(self) -> dict[str, Any]:
        """Return the scenario settings `steps`, `agents` and `dimensions` that the array shapes determine."""
        _, steps, agents, dimensions = (self.positions if self.references is None else self.references).shape
        return {"steps": steps, "agents": agents, "dimensions": dimensions}

    def get_arrays(self) -> dict[str, Tensor]:
        """Return all arrays that `save` writes, including those of `task`, by name."""
        return {**self._get_standard_arrays(), **self.task}

    def start(self, scenario: Task, seed: int = SEED) -> Episodes:
        """Return the initial conditions for a replay.

        Args:
            scenario: The scenario of the replay.
            seed: The seed of the faults, which is used only if `keys` is None.

        Returns:
            Episodes that start at the first frame, with the recorded references and task arrays.

        Raises:
            FlockwiseError: If an array that `scenario` requires is missing or has the wrong shape.
        """
        keys = self.keys
        if keys is None:
            keys = torch.tensor(
                [create_episode_rng(index, seed, Stream.TEST)[0] for index in range(len(self))]
            )
        headings = None if self.headings is None else self.headings[:, 0]
        episodes = Episodes(self.positions[:, 0], self.velocities[:, 0], keys, initial_headings=headings)
        if (task_arrays := scenario.validate_recorded_arrays(self.task)) is not None:
            return replace(episodes, task=task_arrays)
        example = scenario.sample(1, seed, Stream.TEST)
        if example.course is not None and self.references is None:
            raise FlockwiseError(f"the trajectory has no references, which scenario '{scenario.name}' needs")
        course = None if example.course is None else self.references
        return replace(episodes, course=course, task=self._select_task_arrays(scenario, example))

    def iterate_states(self, episode: int = 0) -> Iterator[State]:
        """Reconstruct the simulator states of one episode from its frames.

        Args:
            episode: The index of the episode.

        Yields:
            The state at each recorded step, including its graph and task state, as a batch of one episode.
        """
        scenario = self.scenario
        selected = self[[episode]]
        state = scenario.reset(selected.start(scenario))
        yield state
        for step in range(1, self.positions.shape[1]):
            headings = state.headings
            if headings is not None and selected.headings is not None:
                headings = selected.headings[:, step]
            state = scenario.build_next_state(
                state, selected.positions[:, step], selected.velocities[:, step], headings
            )
            yield state

    def save(self, path: str | Path) -> None:
        """Write the arrays and `settings` atomically, as a NumPy `.npz` archive.

        Args:
            path: The output file.

        Raises:
            FlockwiseError: If a task array has a reserved name, or `path` cannot be written.
        """
        write_trajectory_file(path, TrajectoryContent(self._get_standard_arrays(), self.task, self.settings))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a trajectory file of any format version, without unpickling.

        Args:
            path: A file from `save`, or any `.npz` archive with the arrays `positions` and `velocities`.

        Returns:
            The trajectory, on the CPU.

        Raises:
            FlockwiseError: If the file is missing, corrupt or of a newer format, or has an invalid array.
        """
        content = read_trajectory_file(path)
        arrays: Mapping[str, Any] = content.standard_arrays
        return cls(**arrays, settings=content.settings, task=content.task_arrays)

    @property
    def _scenario_spec(self) -> dict[str, Any]:
        return (self.settings or {}).get("scenario", {})

    def _get_standard_arrays(self) -> dict[str, Tensor]:
        return {name: array for name in STANDARD_NAMES if (array := getattr(self, name)) is not None}

    def _select_task_arrays(self, scenario: Task, example: Episodes) -> Mapping[str, Tensor]:
        """Return the arrays of `task` that `example`, a sample of `scenario`, has too, in its dtypes."""
        spec = self._scenario_spec
        if spec.get("name") == scenario.name and any(map(spec.get, scenario.input_files)):
            return self.task  # the input files determined their names and shapes
        for name, expected in example.task.items():
            if name not in self.task or self.task[name].shape[1:] != expected.shape[1:]:
                raise FlockwiseError(
                    f"scenario '{scenario.name}' needs an array '{name}' of shape "
                    f"{[len(self), *expected.shape[1:]]} in the trajectory"
                )
        return {name: self.task[name].to(expected.dtype) for name, expected in example.task.items()}


def _unset_input_files(scenario: Task) -> Task:
    """Return `scenario` without input files. Settings that were derived from them keep their values."""
    without_files = scenario.replace(**create_unset_file_settings(scenario))
    file_dependent_settings = {
        name: value
        for name in scenario.derived_fields
        if (value := getattr(scenario, name)) != getattr(without_files, name)
    }
    return without_files.replace(**file_dependent_settings)


def _infer_scenario_name(array_names: Collection[str]) -> str:
    """Return the first built-in scenario with the most `identifying_arrays`, all of them in `array_names`."""
    match_counts = {}
    for name in SCENARIOS.built_in:
        required_names = SCENARIOS.load(name).identifying_arrays
        if required_names is not None and set(required_names).issubset(array_names):
            match_counts[name] = len(required_names)
    return max(match_counts, key=match_counts.__getitem__)
