"""A uniform wrapper for the sources that `compare` accepts: runs, checkpoints and controllers."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flockwise.checkpoints.checkpoint import Checkpoint
from flockwise.checkpoints.fingerprints import compute_scenario_digest
from flockwise.controllers.agent import Agent
from flockwise.controllers.base import Controller
from flockwise.controllers.classical.base import Classical
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.tracking.sources import BEST_CHECKPOINT, load_checkpoint

if TYPE_CHECKING:
    from flockwise.tracking.runs import Result
    from flockwise.tracking.store import Run
    from flockwise.training.module import PolicyModule

type Source = str | os.PathLike | Checkpoint | Controller | Result | Run | PolicyModule

RUN_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
RUN_URI_PATTERN = re.compile(r"latest:.*|runs:/*[^/]*/*")  # does not match the URI of an artifact
SEED_SUFFIX_PATTERN = re.compile(r"-s\d+$")
SOURCE_FORMATS = "a run id, runs:/ID, latest:SCENARIO, pretrained:SCENARIO or a checkpoint file"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A checkpoint or controller to compare, with its default row name."""

    name: str
    content: Checkpoint | Controller
    run: "Run | None" = None
    """Set only if the source was a run, so that comparing checkpoint files needs no MLflow store."""

    def __str__(self) -> str:
        return f"run {self.run.info.run_name} ({self.run_id})" if self.run else f"'{self.name}'"

    @property
    def run_id(self) -> str | None:
        """The id of the MLflow run that produced `content`, if it is known."""
        if self.run:
            return self.run.info.run_id
        return self.content.run_id if isinstance(self.content, Checkpoint) else None

    def load_original_scenario(self) -> Task:
        """Return the scenario that `content` was trained in or built for, checking its input files."""
        if not isinstance(self.content, Checkpoint) or not self.content.files:
            return self.content.scenario
        scenario = self.content.restore_scenario()
        if self.run and compute_scenario_digest(scenario) != self.run.data.tags["task"]:
            files = " or ".join(f"{field} '{path}'" for field, path in self.content.files.items())
            raise FlockwiseError(f"{files} has changed since {self} trained on it")
        return scenario

    def build_controller(self, scenario: Task) -> Controller:
        """Return `content` as a controller for `scenario`, without modifying it."""
        if isinstance(self.content, Checkpoint):
            return self.content.policy(scenario)
        controller = self.content
        original = controller.scenario
        mismatch = describe_scenario_mismatch(original, scenario)
        if not mismatch:
            return controller
        prefix = f"{self} does not fit scenario '{scenario.name}' in {scenario.dimensions}-D"
        if not isinstance(controller, Agent):
            raise FlockwiseError(f"{prefix}: it was built with {mismatch}")
        if not _has_compatible_observations(scenario, original):
            raise FlockwiseError(
                f"{prefix}: it requires the observations of '{original.name}' in {original.dimensions}-D"
            )
        if isinstance(controller, Classical) and controller.name not in scenario.baselines:
            raise FlockwiseError(f"{prefix}: '{controller.name}' is not among the scenario's baselines")
        return controller.with_scenario(scenario)


def load_candidate(source: Source) -> Candidate:
    """Resolve `source` to a candidate, loading its checkpoint if it refers to a run or a file."""
    if isinstance(source, Controller):
        return Candidate(getattr(source, "label", type(source).__name__), source)
    if isinstance(source, Checkpoint):
        return Candidate(source.source, source)
    if not isinstance(source, str | os.PathLike):
        return load_candidate(_unwrap_source(source))
    if isinstance(source, str) and _is_run_reference(source):
        from flockwise.reporting.run_selection import fetch_finished_run  # MLflow takes seconds to import

        return load_run_candidate(fetch_finished_run(source))
    name = os.fspath(source)
    if not name or (name.isalnum() and not Path(name).exists()):
        raise FlockwiseError(f"cannot find '{name}'; expected {SOURCE_FORMATS}")
    best_checkpoint = Path(name).expanduser() / BEST_CHECKPOINT  # exists if `name` is a run directory
    return Candidate(name, load_checkpoint(best_checkpoint if best_checkpoint.is_file() else name))


def load_run_candidate(run: "Run") -> Candidate:
    """Return the best checkpoint of `run` as a candidate, named after the run without its seed suffix."""
    name = SEED_SUFFIX_PATTERN.sub("", run.info.run_name)
    return Candidate(name, load_checkpoint(f"runs:/{run.info.run_id}"), run)


def describe_scenario_mismatch(actual: Task, expected: Task) -> str:
    """Return how `actual` differs from `expected`, such as "scenario.degree=3, not 2", or "" if equal."""
    if actual.name != expected.name:
        return f"scenario={actual.name}, not {expected.name}"
    if type(actual) is not type(expected):
        return f"the class {type(actual).__name__}, not {type(expected).__name__}"
    if compute_scenario_digest(actual) == compute_scenario_digest(
        expected
    ):  # two paths may refer to the same input file
        return ""
    expected_settings = expected.to_spec()
    return ", ".join(
        f"scenario.{key}={value}, not {expected_settings[key]}"
        for key, value in actual.to_spec().items()
        if value != expected_settings[key]
    )


def _unwrap_source(source: object) -> str | Controller:
    """Return the run URI of a `Result` or an MLflow `Run`, or the policy of a `PolicyModule`."""
    # MLflow and Lightning take seconds to import, and other sources need neither.
    from flockwise.tracking.runs import Result
    from flockwise.tracking.store import Run
    from flockwise.training.module import PolicyModule

    match source:
        case Result():
            return f"runs:/{source.run_id}"
        case Run():
            return f"runs:/{source.info.run_id}"
        case PolicyModule():
            return source.policy
    raise FlockwiseError(
        f"cannot compare a {type(source).__name__}; expected a controller, a Result, a PolicyModule, "
        f"a Checkpoint, {SOURCE_FORMATS}. To group seeds, map a name to a list of them"
    )


def _is_run_reference(source: str) -> bool:
    if RUN_ID_PATTERN.fullmatch(source):
        return not Path(source).is_file()
    return RUN_URI_PATTERN.fullmatch(source) is not None


def _has_compatible_observations(scenario: Task, original: Task) -> bool:
    """Return whether `scenario` provides every observation and beacon field of `original`."""
    return (
        scenario.dimensions == original.dimensions
        and scenario.observation_sizes.items() >= original.observation_sizes.items()
        and set(scenario.beacon) >= set(original.beacon)
    )
