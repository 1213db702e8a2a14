"""The test evaluation of a trained run, and the metrics, table and plots that are saved from it."""

from dataclasses import replace
from pathlib import Path

from flockwise.checkpoints.checkpoint import Checkpoint
from flockwise.controllers.base import Controller
from flockwise.controllers.classical.base import baselines
from flockwise.runtime.files import write_bytes
from flockwise.runtime.progress import console
from flockwise.runtime.provenance import is_generated_file
from flockwise.simulation.evaluation import Evaluation, evaluate
from flockwise.tracking.outbox import Outbox
from flockwise.tracking.plan import Plan
from flockwise.tracking.sources import BEST_CHECKPOINT, load_policy
from flockwise.training.plot_callback import create_policy_figures
from flockwise.visualization.rc_params import DEFAULT_STYLE
from flockwise.visualization.rendering import render_png
from flockwise.world.episodes import Stream


def evaluate_run(plan: Plan, directory: Path, initial_checkpoint: Checkpoint | None) -> list[Evaluation]:
    """Evaluate the best checkpoint in `directory`, any `initial_checkpoint` and the baselines, in that order.

    All runs use the same test episodes, whatever their seed.
    """
    settings = plan.trainer

    def evaluate_controller(controller: Controller) -> Evaluation:
        return evaluate(controller, settings.test_episodes, device=settings.device, compile=settings.compile)

    policy = load_policy(directory / BEST_CHECKPOINT, plan.scenario)
    evaluations = [evaluate_controller(policy)]
    if initial_checkpoint:
        initial_evaluation = evaluate_controller(initial_checkpoint.policy(plan.scenario))
        evaluations.append(replace(initial_evaluation, controller=f"{policy.label} (before)"))
    return evaluations + [evaluate_controller(baseline) for baseline in baselines(plan.scenario)]


def save_results(plan: Plan, evaluations: list[Evaluation], outbox: Outbox) -> None:
    """Write the `evaluations` from `evaluate_run` to the run directory, and queue them in `outbox`."""
    outbox.log_metrics(_collect_test_metrics(plan, evaluations))
    evaluations[0].save(outbox.directory / "test.csv")
    outbox.log_file("test.csv")
    save_plots(plan, evaluations, outbox)


def save_plots(plan: Plan, evaluations: list[Evaluation], outbox: Outbox) -> None:
    """Write the plots of the best checkpoint and `evaluations` to the run directory, and queue them."""
    policy = load_policy(outbox.directory / BEST_CHECKPOINT, plan.scenario)
    with DEFAULT_STYLE:
        figures = create_policy_figures(policy, evaluations, Stream.TEST)
    for name, figure in figures.items():
        path = outbox.directory / f"{name}.png"
        if path.exists() and not is_generated_file(path):  # an error would leave a trained run unfinished
            console.print(f"'{path}' may be a user's file, so the plot with that name is skipped.")
            continue
        write_bytes(path, render_png(figure))
        outbox.log_file(path.name, "plots")


def _collect_test_metrics(plan: Plan, evaluations: list[Evaluation]) -> dict[str, float]:
    best, *others = evaluations
    metrics = {f"test/{name}": value for name, value in best.figures().items()}
    if plan.init_from:
        metrics["test/cost_before"] = others.pop(0).cost
    return metrics | {f"baseline/{evaluation.controller}": evaluation.cost for evaluation in others}
