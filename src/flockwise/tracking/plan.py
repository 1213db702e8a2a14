"""The complete specification of a training run, and the names and fingerprints derived from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Self

from flockwise.checkpoints.checkpoint import Checkpoint
from flockwise.checkpoints.fingerprints import (
    RESULTS_VERSION,
    compute_code_digest,
    compute_digest,
    compute_scenario_digest,
)
from flockwise.config.base import check_seed
from flockwise.config.commands import SEED, TrainerSettings
from flockwise.config.registry import METHODS, MODELS, SCENARIOS
from flockwise.controllers.policy import Architecture
from flockwise.scenarios.task import Task
from flockwise.training.imitation import Dagger
from flockwise.training.method import Method

MAX_SETTINGS_IN_NAME = 3
FIELDS_OMITTED_FROM_NAME = ("variations",)  # too long for a run name, as the paths of input files are
CHOICE_KEYS = ("experiment", "model", "method", "scenario")


@dataclass(frozen=True)
class Plan:
    """The complete specification of a training run, for `train` and `train_or_reuse`.

    Raises:
        FlockwiseError: If `seed` is out of range.

    Example::

        plan = fw.Plan(fw.Mobile(agents=200), fw.Gnn(), fw.Cloning(epochs=10), seed=1)
        result = fw.train(plan)
    """

    scenario: Task
    """The task to train in."""
    model: Architecture
    """The architecture of the policy."""
    method: Method = field(default_factory=Dagger)
    """The training method and its hyperparameters. The default is `Dagger()`."""
    seed: int = SEED
    """The seed of the initial weights and the training episodes."""
    init_from: str | None = None
    """A checkpoint of the same `model` to fine-tune, in any form that `load_checkpoint` accepts."""
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    """The device, the process counts, the validation and test sizes, and the plot interval."""

    def __post_init__(self) -> None:
        check_seed(self.seed)

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        """Build a plan from its serialized form.

        Args:
            spec: A dictionary with one key for each field, as stored under `plan` in `run.json`.

        Returns:
            The plan.

        Raises:
            FlockwiseError: If `spec` names an unknown scenario, model or method, or has an invalid setting.
        """
        return cls(
            scenario=SCENARIOS.build(spec["scenario"]),
            model=MODELS.build(spec["model"]),
            method=METHODS.build(spec["method"]),
            seed=spec["seed"],
            init_from=spec["init_from"],
            trainer=TrainerSettings(**spec["trainer"]),
        )

    def to_spec(self) -> dict[str, Any]:
        """Serialize the plan.

        Returns:
            A JSON-serializable dictionary with one key for each field, which `from_spec` accepts.
        """
        return {
            "scenario": self.scenario.to_spec(),
            "model": self.model.to_spec(),
            "method": self.method.to_spec(),
            "seed": self.seed,
            "init_from": self.init_from and str(self.init_from),
            "trainer": self.trainer.model_dump(),
        }

    def format_run_name(self, keys: Iterable[str] | None = None, prefix: str | None = None) -> str:
        """Format a run name from the model, method and scenario, up to three settings, and the seed.

        Args:
            keys: The settings to include, such as `scenario.agents`. By default, those that differ from
                their default values.
            prefix: The text that replaces the names of the model, method and scenario.

        Returns:
            A name such as `gnn-dagger-mobile-agents200-s0`.
        """
        groups = self.model, self.scenario, self.method
        omitted_fields = (*FIELDS_OMITTED_FROM_NAME, *self.scenario.input_files)
        values = {
            group.prefix + name: value
            for group in groups
            for name, value in group
            if name not in omitted_fields
        }
        if keys is None:
            keys = [
                group.prefix + name for group in groups for name in group.model_dump(exclude_defaults=True)
            ]
        settings = [_format_setting(key, values[key]) for key in keys if key in values]
        prefix = prefix or f"{self.model.name}-{self.method.name}-{self.scenario.name}"
        suffixes = ["tuned"] if self.init_from else []
        return "-".join([prefix, *settings[:MAX_SETTINGS_IN_NAME], *suffixes, f"s{self.seed}"])

    def format_sweep_name(self, swept: Mapping[str, str]) -> str:
        """Format the name of a run within a sweep, from the swept overrides only.

        If only the seed is swept, the name starts with the model's, because `compare` labels a row with the
        text before the seed.

        Args:
            swept: For each key that differs between the jobs, this job's value as given on the command line.

        Returns:
            A name such as `gnn-agents200-s0`.
        """
        settings = [_format_override(key, text) for key, text in swept.items() if key != "seed"]
        suffixes = [f"s{self.seed}"] if "seed" in swept else []
        return "-".join([*(settings or [self.model.name]), *suffixes])

    def list_classes(self) -> list[type]:
        """List the classes whose code affects the training.

        Returns:
            The classes of the scenario, model and method, and any layer class that their settings name.
        """
        return [cls for group in (self.scenario, self.model, self.method) for cls in group.list_classes()]

    def compute_fingerprints(self, initial_checkpoint: Checkpoint | None) -> dict[str, str]:
        """Compute the MLflow tags that identify equivalent runs.

        Args:
            initial_checkpoint: The checkpoint that `init_from` names, or None.

        Returns:
            Three digests. `task` covers the scenario and its input files. `recipe` also covers the model,
            method, initial weights, validation size, process count and code. `config` also covers the seed.
        """
        task = compute_scenario_digest(self.scenario)
        weights = initial_checkpoint.compute_fingerprint() if initial_checkpoint else None
        trainer_settings = self.trainer.validation_episodes, self.trainer.processes * self.trainer.nodes
        code = RESULTS_VERSION, [compute_code_digest(cls) for cls in self.list_classes()]
        recipe = compute_digest(
            task, self.model.to_spec(), self.method.to_spec(), weights, trainer_settings, code
        )
        return {"task": task, "recipe": recipe, "config": compute_digest(recipe, self.seed)}


def _format_override(key: str, text: str) -> str:
    """Return the value `text` for a choice or a file path, and otherwise the field of `key` and `text`."""
    text = text.strip("'\"")
    if key in CHOICE_KEYS:
        return text
    if "/" in text:  # the base name may be the same in every job
        return "/".join(PurePath(text).parts[-2:])
    separator = "=" if text[:1].isalpha() else ""
    return key.rpartition(".")[2] + separator + text.strip("[]").replace(",", "x")


def _format_setting(key: str, value: object) -> str:
    """Return the field name of `key` followed by `value`, such as `agents200` or `widths8x4`."""
    return key.partition(".")[2] + ("x".join(map(str, value)) if isinstance(value, tuple) else str(value))
