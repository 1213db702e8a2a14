"""Validation that the candidates of one row are distinct training seeds of one recipe."""

from itertools import combinations

import torch

from flockwise.checkpoints.checkpoint import Checkpoint
from flockwise.controllers.base import Controller
from flockwise.controllers.classical.base import Classical
from flockwise.controllers.policy import Policy
from flockwise.reporting.candidates import Candidate
from flockwise.reporting.grouping import CandidateGroup
from flockwise.runtime.errors import FlockwiseError


def validate_seeds(group: CandidateGroup, controllers: list[Controller]) -> None:
    """Raise `FlockwiseError` if two candidates of `group`, or their `controllers`, cannot be two seeds."""
    pairs = combinations(zip(group.candidates, controllers, strict=True), 2)
    for (first, first_controller), (second, second_controller) in pairs:
        conflict = _find_metadata_conflict(first, second)
        # Two fine-tuning runs may both end with their initial weights, so runs are checked by metadata only.
        if not conflict and not (first.run and second.run):
            conflict = _find_controller_conflict(first_controller, second_controller)
        if conflict:
            raise FlockwiseError(
                f"{first} and {second} are not two seeds of '{group.name}': {conflict}; "
                "remove one, or map a separate name to each"
            )


def _find_metadata_conflict(first: Candidate, second: Candidate) -> str | None:
    """Return why the metadata of `first` and `second` excludes two seeds of one recipe, or None."""
    if first.content is second.content:
        return "they are the same object"
    if first.run_id and first.run_id == second.run_id:
        return "they come from the same run"
    if first.run and second.run:
        if first.run.data.tags["recipe"] != second.run.data.tags["recipe"]:
            return "their recipes differ"
        if first.run.data.params["seed"] == second.run.data.params["seed"]:
            return "they have the same seed"
    if isinstance(first.content, Checkpoint) and isinstance(second.content, Checkpoint):
        return _find_checkpoint_conflict(first.content, second.content)
    return None


def _find_checkpoint_conflict(first: Checkpoint, second: Checkpoint) -> str | None:
    """Return how the training settings or input files of `first` and `second` differ, or None."""
    for section in ("model", "method", "scenario"):
        if getattr(first, section) != getattr(second, section):
            return f"they were trained with different {section} settings"
    if (first.file_digests or first.files) != (second.file_digests or second.files):
        return "they were trained on different input files"
    return None


def _find_controller_conflict(first: Controller, second: Controller) -> str | None:
    """Return why the types or weights of `first` and `second` exclude two seeds of one recipe, or None."""
    if isinstance(first, Classical) or isinstance(second, Classical):
        return "a classical controller has no seeds"
    if type(first) is not type(second):
        return "their architectures differ"
    if isinstance(first, Policy) and isinstance(second, Policy):
        first_weights = list(first.parameters())
        second_weights = list(second.parameters())
        if [weight.shape for weight in first_weights] != [weight.shape for weight in second_weights]:
            return "their architectures differ"
        if all(map(torch.equal, first_weights, second_weights)):
            return "they have the same weights"
    return None
