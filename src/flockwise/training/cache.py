"""The disk cache of expert trajectories."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from flockwise.checkpoints.fingerprints import (
    RESULTS_VERSION,
    compute_code_digest,
    compute_digest,
    compute_scenario_digest,
    list_user_classes,
)
from flockwise.checkpoints.trajectory import Trajectory
from flockwise.controllers.classical.expert import Centralized
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.provenance import is_generated_file
from flockwise.scenarios.task import Task
from flockwise.simulation.recording import simulate
from flockwise.world.episodes import Stream

CACHE_DIRECTORY = Path("datasets/cache")
UNSAFE_FILENAME_CHARACTERS = re.compile(r"[^\w-]")


def load_expert_trajectories(
    scenario: Task, numbers: Sequence[int], seed: int, device: torch.device, directory: Path = CACHE_DIRECTORY
) -> Trajectory:
    """Return the expert's trajectories for the training episodes `numbers`, from the cache in `directory`.

    If the cache file is missing or corrupt, the episodes are simulated and the file is written.
    """
    key = _compute_cache_key(scenario, numbers, seed, device)
    path = directory / f"{UNSAFE_FILENAME_CHARACTERS.sub('_', scenario.name)}-{key}.npz"
    with suppress(FlockwiseError):
        if (cached := Trajectory.load(path)).actions is not None and len(cached) == len(numbers):
            return cached
    trajectory = simulate(Centralized(scenario), numbers, seed, stream=Stream.TRAINING, device=device)
    if path.is_file() and not is_generated_file(path):  # `save` does not overwrite an unrecognizable file
        path.unlink(missing_ok=True)
    trajectory.save(path)
    return trajectory


def _compute_cache_key(scenario: Task, numbers: Sequence[int], seed: int, device: torch.device) -> str:
    """Return a digest of the arguments, `RESULTS_VERSION` and any user code that defines `scenario`."""
    user_code = compute_code_digest(type(scenario)), _read_user_sources(type(scenario))
    return compute_digest(
        RESULTS_VERSION, compute_scenario_digest(scenario), user_code, list(numbers), seed, device.type
    )


def _read_user_sources(scenario_class: type[Task]) -> list[str]:
    """Return the source file of each user class in the MRO of `scenario_class`, hex-encoded."""
    sources = []
    for base in list_user_classes(scenario_class):
        with suppress(OSError, TypeError):  # a class from a notebook has no file
            sources.append(Path(inspect.getfile(base)).read_bytes().hex())
    return sources
