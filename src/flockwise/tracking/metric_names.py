"""The task-specific metrics of stored runs, read from their tags and metric keys without the task's class."""

import json
from collections.abc import Sequence

from mlflow.entities import Run

from flockwise.tracking.tags import REQUIREMENTS_TAG

COMMON_METRICS = ("cost", "safe_fraction", "median_separation")
"""The metrics that validation logs for every task. It logs any other because the task declares it."""


def list_metric_names(runs: Sequence[Run], prefix: str) -> list[str]:
    """Return the sorted names for which any of `runs` has logged the metric `<prefix>/<name>`."""
    keys = (key.rpartition("/") for run in runs for key in run.data.metrics)
    return sorted({name for key_prefix, _, name in keys if key_prefix == prefix})


def list_task_requirements(runs: Sequence[Run]) -> list[str]:
    """Return the `Task.requirements` of `runs`, in their declared order and without `COMMON_METRICS`."""
    names = dict.fromkeys(name for run in runs for name in _read_requirements(run))
    return [name for name in names if name not in COMMON_METRICS]


def list_task_metrics(runs: Sequence[Run]) -> list[str]:
    """Return the validation metrics of `runs` that are not in `COMMON_METRICS`, requirements first."""
    names = dict.fromkeys([*list_task_requirements(runs), *list_metric_names(runs, "val")])
    return [name for name in names if name not in COMMON_METRICS]


def _read_requirements(run: Run) -> list[str]:
    if REQUIREMENTS_TAG in run.data.tags:
        return json.loads(run.data.tags[REQUIREMENTS_TAG])
    # Runs up to 0.2.0 have no tag. Their requirements are the fractions that validation has logged.
    return [name for name in list_metric_names([run], "val") if name.endswith("_fraction")]
