"""The handler of each command. Handlers import the library lazily, through its public names."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

import flockwise
from flockwise.cli.config import Config
from flockwise.cli.factories import create_controller, create_plan
from flockwise.cli.unused_options import reject_unused_training_options
from flockwise.config.commands import ExportSettings
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import require_writable
from flockwise.runtime.progress import open_progress_bar
from flockwise.simulation.tables import describe_evaluation, format_rows

TEXT_WIDTH = 100
TABLE_WIDTH = 400  # fixed, since rich would truncate numbers to fit a narrow terminal


def run_train(config: Config, sweep_run_id: str | None = None) -> None:
    """Start or resume a training run, and print its evaluation.

    `sweep_run_id` is the parent MLflow run in a sweep, which has checked all its jobs for unused settings.
    """
    plan_or_directory = Path(config["resume"]).expanduser() if config["resume"] else create_plan(config)
    if not isinstance(plan_or_directory, Path) and sweep_run_id is None:
        reject_unused_training_options(config, [plan_or_directory])
    if (node_rank := os.environ.get("NODE_RANK", "0")) != "0":
        from flockwise.tracking.runs import join_as_node

        join_as_node(plan_or_directory, node_rank)
        return
    if isinstance(plan_or_directory, Path):
        from flockwise.cli.resume_overrides import check_resume_overrides

        check_resume_overrides(config, plan_or_directory)
        result = flockwise.resume(plan_or_directory)
    else:
        run_name = config["name"] or format_run_name(config, plan_or_directory)
        result = flockwise.train(plan_or_directory, config["out"], run_name, sweep_run_id)
    _print_evaluations(result.evaluations, brief=True)
    print(f"folder: {result.folder}\nrun id: {result.run_id}")


def run_evaluate(config: Config) -> None:
    """Evaluate a controller and optionally its baselines, print the results, and save the controller's."""
    output_path = config["out"] and _require_output_path(config, ".json", ".csv")
    controllers = [create_controller(config)]
    if config["baselines"]:
        baselines = flockwise.baselines(controllers[0].scenario)
        controllers += [baseline for baseline in baselines if baseline.label != config["controller"]]
    evaluations = [_evaluate_controller(config, controller) for controller in controllers]
    _print_evaluations(evaluations, brief=False)
    if output_path:
        evaluations[0].save(output_path)
        print(f"wrote {output_path}, for {evaluations[0].controller}")


def run_simulate(config: Config) -> None:
    """Simulate episodes, and save them as a trajectory file, an animation or an image."""
    output_path = _require_output_path(config, ".npz", ".gif", ".png", ".pdf", ".svg")
    start = flockwise.Trajectory.load(config["start"]) if config["start"] else None
    controller = create_controller(config, start)
    is_image = output_path.suffix.lower() != ".npz"
    if is_image and config["episodes"] > 1:
        raise FlockwiseError(
            f"episodes={config['episodes']}, but an image shows one episode; select it with episode="
        )
    episodes: range | flockwise.Episodes = range(config["episode"], config["episode"] + config["episodes"])
    if start:
        episodes = _select_replay(config, start, is_image).start(controller.scenario, config["seed"])
    with open_progress_bar(controller.label) as progress:
        trajectory = flockwise.simulate(
            controller,
            episodes,
            config["seed"],
            device=config["device"],
            compile=config["compile"],
            progress=progress,
        )
    _save_trajectory(trajectory, output_path)
    assert trajectory.cost is not None
    print(f"wrote {output_path} (cost {trajectory.cost.mean():.4g})")


def run_export(config: Config) -> None:
    """Export one agent's step as ONNX or C, and print its datasheet."""
    if config["checkpoint"] is None and config["controller"] is None:
        raise FlockwiseError("set checkpoint=CKPT, such as checkpoint=pretrained:mobile, or controller=NAME")
    output_path = _require_output_path(config, ".onnx", ".c")
    controller = create_controller(config)
    guard = config["scenario"].get("guard")
    settings = {field: config[field] for field in ExportSettings.model_fields}
    with open_progress_bar(controller.label) as progress:
        datasheet = flockwise.export(controller, output_path, guard=guard, progress=progress, **settings)
    for paragraph in str(datasheet).splitlines():
        print(textwrap.fill(paragraph, TEXT_WIDTH, subsequent_indent="  "))
    header_note = f" and {output_path.with_suffix('.h')}" if output_path.suffix.lower() == ".c" else ""
    print(f"wrote {output_path}{header_note}")


def run_compare(config: Config) -> None:
    """Print a ranking of runs, and save its tables and figures."""
    from flockwise.reporting.comparison import check_output_files

    check_output_files(Path(config["out"]).expanduser(), config["format"])
    runs = config["runs"] and [run.strip() for run in config["runs"].strip("[]").split(",")]
    comparison = flockwise.compare(
        runs, sweep=config["sweep"], like=config["like"], episodes=config["episodes"], sizes=config["sizes"]
    )
    _print_table(comparison.title, comparison.format_rows())
    for note in comparison.notes:
        print(f"note: {note}")
    for note in comparison.left_out:
        print(f"left out: {note}")
    comparison.save(config["out"], config["format"])
    print(f"wrote {config['out']}")


def run_report(config: Config) -> None:
    """Write the lab report."""
    settings = dict(config.values)
    output_directory = settings.pop("out")
    print(f"wrote {flockwise.write_report(output_directory, flockwise.ReportSettings(**settings))}")


def run_ui(config: Config) -> None:
    """Serve the MLflow UI until the process is interrupted."""
    from flockwise.tracking.ui import serve_ui

    serve_ui(config["port"])


HANDLERS: dict[str, Callable[[Config], None]] = {
    "train": run_train,
    "evaluate": run_evaluate,
    "simulate": run_simulate,
    "export": run_export,
    "compare": run_compare,
    "report": run_report,
    "ui": run_ui,
}


def format_run_name(config: Config, plan: "flockwise.Plan") -> str:
    """Return the default MLflow run name of `plan`, from the overrides in `config`."""
    overrides = config.overrides
    if swept_overrides := {key: overrides[key] for key in config.swept_keys if key in overrides}:
        return plan.format_sweep_name(swept_overrides)
    choices = [overrides[key] for key in ("experiment", "model", "method", "scenario") if key in overrides]
    return plan.format_run_name(overrides, "-".join(choices) if "experiment" in overrides else None)


def _require_output_path(config: Config, *suffixes: str) -> Path:
    """Return the path `out`, after checking that it has one of `suffixes` and is writable."""
    if config["out"] is None or (path := Path(config["out"]).expanduser()).suffix.lower() not in suffixes:
        raise FlockwiseError(f"out={config['out'] or ''} must be a file ending in {' or '.join(suffixes)}")
    start_path = config.values.get("start")
    if start_path and Path(start_path).expanduser().resolve() == path.resolve():
        raise FlockwiseError(f"out={path} would overwrite an input file")
    require_writable(path)
    return path


def _evaluate_controller(config: Config, controller: "flockwise.Controller") -> "flockwise.Evaluation":
    with open_progress_bar(controller.label) as progress:
        return flockwise.evaluate(
            controller,
            config["episodes"],
            config["seed"],
            explain=True,
            device=config["device"],
            compile=config["compile"],
            progress=progress,
        )


def _select_replay(config: Config, start: "flockwise.Trajectory", is_image: bool) -> "flockwise.Trajectory":
    """Return the episodes of `start` that `config` selects: by default all, or the first if `is_image`."""
    end_index = config["episode"] + config["episodes"]
    if end_index > len(start):
        raise FlockwiseError(f"start={config['start']} has only {len(start)} episodes")
    if is_image or config.overrides.keys() & {"episode", "episodes"}:
        start = start[config["episode"] : end_index]
    if "seed" in config.overrides:  # the faults are then sampled from the seed, not from the recorded keys
        start = replace(start, keys=None)
    return start


def _save_trajectory(trajectory: "flockwise.Trajectory", path: Path) -> None:
    """Save `trajectory` in the format that the suffix of `path` selects."""
    match path.suffix.lower():
        case ".npz":
            trajectory.save(path)
        case ".gif":
            flockwise.animate(trajectory, path)
        case _:
            from flockwise.visualization.rc_params import DEFAULT_STYLE

            with DEFAULT_STYLE:
                flockwise.save_figure(flockwise.plot_swarm(trajectory), path)


def _print_evaluations(evaluations: Sequence["flockwise.Evaluation"], brief: bool) -> None:
    _print_table(describe_evaluation(evaluations[0]), format_rows(evaluations, brief))


def _print_table(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(rows[0]):
        table.add_column(heading, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row.values())
    console = Console(width=TABLE_WIDTH, markup=False, highlight=False, emoji=False)
    console.print(f"\n{title}", table, "", sep="\n")
