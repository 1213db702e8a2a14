"""Starting, resuming and reusing tracked training runs."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from flockwise.checkpoints.checkpoint import Checkpoint
from flockwise.checkpoints.fingerprints import compute_digest
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import defer_signals
from flockwise.runtime.progress import console
from flockwise.simulation.evaluation import Evaluation
from flockwise.tracking.fitting import TrainingJob
from flockwise.tracking.outbox import Outbox
from flockwise.tracking.plan import Plan
from flockwise.tracking.results import evaluate_run, save_results
from flockwise.tracking.run_directory import (
    add_origin_to_errors,
    check_directory_is_unused,
    lock_directory,
    read_record,
    write_record,
)
from flockwise.tracking.sources import BEST_CHECKPOINT, LAST_CHECKPOINT, load_checkpoint
from flockwise.tracking.store import Store, check_run_id_variable
from flockwise.tracking.store_calls import StoreError
from flockwise.tracking.tags import PARENT_TAG, REQUIREMENTS_TAG
from flockwise.tracking.tracked_run import TrackedRun

OUTPUT_ROOT = Path("outputs")
SHORT_ID_LENGTH = 8  # characters of the run id in the name of a run directory


@dataclass(frozen=True)
class Result:
    """A finished training run, as `train` and `resume` return it."""

    folder: Path
    """The run directory, with `best.ckpt`, `last.ckpt`, `run.json`, `test.csv` and the plots."""
    run_id: str
    """The id of the MLflow run. `runs:/<run_id>` is a source for `load_checkpoint`."""
    evaluations: list[Evaluation]
    """The test results of the best policy, then of the `init_from` policy if any, then of each baseline."""

    @property
    def checkpoint(self) -> Path:
        """The path of `best.ckpt`, the checkpoint with the best validation result."""
        return self.folder / BEST_CHECKPOINT


def train(
    plan: Plan, out: str | Path | None = None, name: str | None = None, group: str | None = None
) -> Result:
    """Train a policy in a new MLflow run, and evaluate its best checkpoint on the test episodes.

    Args:
        plan: The scenario, model, method and other settings of the training.
        out: The run directory. By default, a new directory in `outputs/`.
        name: The name of the MLflow run. By default, `plan.format_run_name()`.
        group: The id of an MLflow run to nest this run under. By default, a fine-tuning is nested under the
            run of `plan.init_from`, if that run is in the same experiment.

    Returns:
        The run directory, the run id and the test evaluations.

    Raises:
        FlockwiseError: If `plan` is invalid, `out` already contains a run, the training diverges, or MLflow
            fails. An invalid `plan` raises before anything is written.
    """
    job = TrainingJob(plan, _load_initial_checkpoint(plan))
    with defer_signals(), ExitStack() as stack:
        if out is not None:
            directory = Path(out).expanduser()
            stack.enter_context(lock_directory(directory))
            check_directory_is_unused(directory)
        run = _start_training_run(job, name or plan.format_run_name(), group)
        if out is None:
            directory = OUTPUT_ROOT / f"{plan.format_run_name(keys=[])}-{run.run_id[:SHORT_ID_LENGTH]}"
        with _add_resume_advice(directory), run.track_status():
            if out is None:
                stack.enter_context(lock_directory(directory))
            write_record(directory, plan, run, job.initial_checkpoint)
            return _complete_run(job, directory, run)


def resume(folder: str | Path) -> Result:
    """Continue a run from its last checkpoint, in the same MLflow run.

    Call it in the working directory in which the run started. A finished run is only evaluated again. An
    unfinished run that was deleted in MLflow is restored.

    Args:
        folder: The run directory.

    Returns:
        The run directory, the run id and the test evaluations.

    Raises:
        FlockwiseError: If `folder` contains no run or is locked by another training, an input file has
            changed, the run is not in the MLflow store, the training diverges, or MLflow fails.
    """
    directory = Path(folder).expanduser()
    with add_origin_to_errors(directory):
        plan, run_id, initial_checkpoint = read_record(directory)
        run = Store(create=False).get_run(run_id)
    check_run_id_variable(run_id)
    with defer_signals(), lock_directory(directory):
        snapshot = run.fetch_snapshot()
        if snapshot.info.status == "FINISHED":
            return Result(directory, run_id, evaluate_run(plan, directory, initial_checkpoint))
        job = TrainingJob(plan, initial_checkpoint)
        if snapshot.info.lifecycle_stage == "deleted":
            run.undo_deletion()
            console.print(f"Restored run {run_id}, which was deleted in MLflow")
        run.set_tags(_combine_fingerprints(snapshot.data.tags, plan.compute_fingerprints(initial_checkpoint)))
        with _add_resume_advice(directory), run.track_status():
            return _complete_run(job, directory, run)


def train_or_reuse(plan: Plan) -> str:
    """Find a finished run of a plan in the current experiment, or train one if there is none.

    A run is reused if its settings, seed, input files, initial weights and user-defined classes are the same,
    and no change to flockwise has altered the results of training since.

    Args:
        plan: The scenario, model, method and other settings of the training.

    Returns:
        The source `runs:/<run id>`, for `load_policy`, `load_checkpoint` or `compare`.

    Raises:
        FlockwiseError: If `plan` is invalid, the training diverges, or MLflow fails.
    """
    initial_checkpoint = _load_initial_checkpoint(plan)
    # Validate first, or a subclass that inherits its name would match the runs of its base class.
    TrainingJob(plan, initial_checkpoint)
    runs = Store().search_finished_trainings(config=plan.compute_fingerprints(initial_checkpoint)["config"])
    if not runs:
        return f"runs:/{train(plan).run_id}"
    info = runs[0].info
    console.print(f"Reusing run {info.run_name} ({info.run_id})")
    return f"runs:/{info.run_id}"


def join_as_node(plan_or_directory: Plan | Path, node_rank: str) -> None:
    """Run the ranks of the secondary DDP node `node_rank`, for a new plan or a resumed run directory.

    Only node 0 writes to the run directory and to MLflow.
    """
    if isinstance(plan_or_directory, Plan):
        plan, directory, is_resuming = plan_or_directory, Path(), False
        initial_checkpoint = _load_initial_checkpoint(plan)
    else:
        directory = plan_or_directory
        plan, _, initial_checkpoint = read_record(directory)
        is_resuming = (directory / LAST_CHECKPOINT).exists()
    if node_rank not in map(str, range(1, plan.trainer.nodes)):
        raise FlockwiseError(
            f"NODE_RANK={node_rank} is set, but trainer.nodes={plan.trainer.nodes}; unset it or add nodes"
        )
    TrainingJob(plan, initial_checkpoint).fit_policy(directory, None, is_resuming)


def _load_initial_checkpoint(plan: Plan) -> Checkpoint | None:
    """Load `plan.init_from`, if it is set. Raise `FlockwiseError` if its model is not `plan.model`."""
    if plan.init_from is None:
        return None
    checkpoint = load_checkpoint(plan.init_from)
    if checkpoint.model != plan.model:
        raise FlockwiseError(
            f"init_from '{checkpoint.source}' holds the model {checkpoint.model.to_spec()}, "
            f"not {plan.model.to_spec()}; its weights fit no other model"
        )
    return checkpoint


def _start_training_run(job: TrainingJob, name: str, parent_id: str | None) -> TrackedRun:
    """Create the MLflow run of `job`, nested under `parent_id` or else under the run that it fine-tunes."""
    store = Store()
    tags = {
        "kind": "training",
        REQUIREMENTS_TAG: json.dumps(job.plan.scenario.requirements),
        **job.plan.compute_fingerprints(job.initial_checkpoint),
    }
    if job.initial_checkpoint and (initial_run_id := job.initial_checkpoint.run_id):
        tags["parent_run"] = initial_run_id
        if not parent_id and store.has_run(initial_run_id):
            parent_id = initial_run_id
    if parent_id:
        tags[PARENT_TAG] = parent_id
    return store.start_run(name, tags)


def _complete_run(job: TrainingJob, directory: Path, run: TrackedRun) -> Result:
    """Train the remaining epochs of `job`, evaluate the best checkpoint, and log the results to `run`."""
    console.print(f"Training in {directory} as MLflow run {run.run_id}")
    plan = job.plan
    job.module.run_id = run.run_id
    policy = job.module.policy
    sizes = {"parameters": policy.parameter_count, "message_floats": policy.message_size}
    run.log_settings(plan.to_spec() | sizes | {"global_information": policy.uses_global_information})
    outbox = Outbox(run, directory)
    outbox.log_metrics(sizes)
    job.fit_policy(directory, outbox, is_resuming=(directory / LAST_CHECKPOINT).exists())
    for name in (BEST_CHECKPOINT, LAST_CHECKPOINT):
        outbox.log_file(name, "checkpoints")
    evaluations = evaluate_run(plan, directory, job.initial_checkpoint)
    save_results(plan, evaluations, outbox)
    outbox.send_entries()
    return Result(directory, run.run_id, evaluations)


@contextmanager
def _add_resume_advice(directory: Path) -> Iterator[None]:
    """Add the `resume=` setting to a `StoreError`, if `directory` has a checkpoint to continue from."""
    try:
        yield
    except StoreError as error:
        if not (directory / LAST_CHECKPOINT).exists():
            raise
        raise FlockwiseError(
            f"the training is saved, and resume={directory} will finish logging it. {error}"
        ) from None


def _combine_fingerprints(stored: dict[str, str], current: dict[str, str]) -> dict[str, str]:
    """Return a new digest for each fingerprint tag that differs between `stored` and `current`.

    A run that is resumed with changed code must match the runs of neither version of the code.
    """
    return {
        tag: compute_digest(stored[tag], current[tag])
        for tag in ("recipe", "config")
        if stored.get(tag, current[tag]) != current[tag]
    }
