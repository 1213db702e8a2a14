"""Selection of the MLflow runs that can be ranked together. Importing this module imports MLflow."""

from flockwise.checkpoints.fingerprints import compute_scenario_digest
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.progress import console
from flockwise.scenarios.task import Task
from flockwise.tracking.sources import resolve_latest
from flockwise.tracking.store import Run, Store
from flockwise.tracking.tags import PARENT_TAG, is_flockwise_training
from flockwise.world.resolution import DERIVED_KEY


def select_runs(sweep: str | None, like: str | None, scenario: Task | None) -> tuple[list[Run], list[str]]:
    """Return the finished runs of one scenario, newest first, and a description of each excluded run.

    The scenario is that of the run `like`; else `scenario`, if a run trained in it; else the newest run's.
    """
    runs = fetch_sweep_runs(sweep) if sweep else Store(create=False).search_runs(kind="training")
    runs.sort(key=lambda run: run.info.start_time, reverse=True)
    finished_runs = [run for run in runs if run.info.status == "FINISHED"]
    if not finished_runs:
        scope = f"sweep={sweep}" if sweep else f"the experiment '{Store(create=False).experiment_name}'"
        raise FlockwiseError(f"there is no finished training run to compare in {scope}; run: flockwise train")
    reference = fetch_finished_run(like) if like else _find_reference_run(finished_runs, scenario)
    if not like:
        console.print(f"Ranking the runs like {reference.info.run_name} ({reference.info.run_id})")
    selected: dict[tuple[str, str], Run] = {}
    excluded = []
    for run in runs:
        reason = _find_exclusion_reason(run, reference)
        if not reason:
            newest = selected.setdefault((run.data.tags["recipe"], run.data.params["seed"]), run)
            if newest is not run:
                reason = f"it has the same recipe and seed as {newest.info.run_id}"
        if reason:
            excluded.append(f"{run.info.run_name} ({run.info.run_id}): {reason}")
    if not selected:
        raise FlockwiseError(f"no finished run has the scenario and settings of like={like}")
    return list(selected.values()), excluded


def fetch_finished_run(source: str) -> Run:
    """Return the finished training run that `source` refers to: a run id, `runs:/ID` or `latest:SCENARIO`."""
    run_id = resolve_latest(source).removeprefix("runs:").strip("/")
    run = Store(create=False).get_run(run_id).fetch_snapshot()
    if not is_flockwise_training(run):
        raise FlockwiseError(f"run {run_id} is not a flockwise training; for a sweep, use sweep={run_id}")
    if run.info.status != "FINISHED":
        raise FlockwiseError(
            f"run {run.info.run_name} ({run_id}) is {run.info.status}; resume it, or pass its checkpoint file"
        )
    return run


def fetch_sweep_runs(sweep: str) -> list[Run]:
    """Return the training runs of `sweep`, which is a run id or "latest"."""
    store = Store(create=False)
    if sweep == "latest":
        parent = next(iter(store.search_runs(kind="sweep")), None)
        if parent is None:
            raise FlockwiseError("sweep=latest: there is no sweep yet; run: flockwise train -m seed=0,1,2")
        console.print(f"sweep=latest is the {parent.info.run_name} ({parent.info.run_id})")
    else:
        parent = store.get_run(sweep).fetch_snapshot()
        if parent.data.tags.get("kind") != "sweep":
            raise FlockwiseError(f"sweep={sweep}: expected the run id of a sweep, or latest")
    return store.search_runs(parent.info.experiment_id, kind="training", **{PARENT_TAG: parent.info.run_id})


def _find_reference_run(runs: list[Run], scenario: Task | None) -> Run:
    """Return the first of `runs` that trained in `scenario`, or the first of all if there is none."""
    digest = compute_scenario_digest(scenario) if scenario else None
    return next((run for run in runs if run.data.tags["task"] == digest), runs[0])


def _find_exclusion_reason(run: Run, reference: Run) -> str | None:
    """Return why `run` cannot be ranked with `reference`, or None if it can."""
    if run.info.status != "FINISHED":
        return f"it is {run.info.status}"
    if not is_flockwise_training(run):
        return "it is not a flockwise training"
    if run.data.tags["task"] == reference.data.tags["task"]:
        return None
    actual = {key: value for key, value in run.data.params.items() if not key.endswith(DERIVED_KEY)}
    expected = reference.data.params
    keys = [key for key in sorted(actual) if key.startswith("scenario") and actual[key] != expected.get(key)]
    if "scenario" in keys:
        keys = ["scenario"]
    differences = ", ".join(f"{key}={actual[key]}, not {expected.get(key)}" for key in keys)
    return differences or "its input files differed"
