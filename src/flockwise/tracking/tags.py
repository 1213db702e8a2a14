"""The MLflow tags of flockwise's runs, which distinguish them from other runs in the same experiment."""

from mlflow.entities import Run

PARENT_TAG = "mlflow.parentRunId"
VERSION_TAG = "flockwise.version"
REQUIREMENTS_TAG = "flockwise.requirements"
"""The JSON list of `Task.requirements`, since the UI process cannot import a task that a script defines."""
FINGERPRINT_TAGS = {"task", "recipe", "config"}


def is_flockwise_training(run: Run) -> bool:
    """Return whether flockwise created `run` as a training. Runs up to 0.2.0 have no `VERSION_TAG`."""
    tags = run.data.tags
    return tags.get("kind") == "training" and (VERSION_TAG in tags or tags.keys() >= FINGERPRINT_TAGS)


def select_flockwise_runs(runs: list[Run]) -> list[Run]:
    """Return the `runs` that flockwise created. A sweep without `VERSION_TAG` is identified by its jobs."""
    parent_ids = {run.data.tags.get(PARENT_TAG) for run in runs if is_flockwise_training(run)}
    return [
        run
        for run in runs
        if VERSION_TAG in run.data.tags
        or is_flockwise_training(run)
        or (run.data.tags.get("kind") == "sweep" and run.info.run_id in parent_ids)
    ]
