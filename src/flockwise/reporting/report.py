"""Generation of the lab report: training or reusing the GNNs, writing the page, and logging it to MLflow."""

from pathlib import Path

from flockwise.config.commands import ReportSettings, TrainerSettings
from flockwise.controllers.policies.gnn import Gnn
from flockwise.reporting.answers import ANSWER_BUILDERS
from flockwise.reporting.lab import Lab, TrainedGnn
from flockwise.reporting.page import PAGE_FILENAME, write_page
from flockwise.reporting.preface import build_preface
from flockwise.runtime.files import require_writable
from flockwise.runtime.interruption import defer_signals
from flockwise.runtime.progress import console
from flockwise.scenarios.collision import Collision
from flockwise.scenarios.mobile import Mobile
from flockwise.scenarios.static import Static
from flockwise.scenarios.task import Task
from flockwise.tracking.plan import Plan
from flockwise.tracking.runs import train_or_reuse
from flockwise.tracking.sources import load_checkpoint
from flockwise.tracking.store import Store
from flockwise.training.imitation import Dagger
from flockwise.visualization.rc_params import DEFAULT_STYLE


def write_report(out: str | Path, settings: ReportSettings | None = None) -> Path:
    """Write the lab report as a self-contained `index.html` with CSV tables, and log them to MLflow.

    The report needs a GNN for each of the static, mobile and collision scenarios. A GNN is trained only if
    the MLflow store has no finished run with the same settings.

    Args:
        out: The output directory. It is created if necessary.
        settings: The seed and the sizes of the trainings and evaluations. By default, `ReportSettings()`.

    Returns:
        The path of `index.html`.

    Raises:
        FlockwiseError: If `out` is not writable, or an output path is an existing file that flockwise did
            not write.
    """
    settings = settings or ReportSettings()
    output_directory = Path(out).expanduser()
    require_writable(output_directory / PAGE_FILENAME)
    lab = _prepare_lab(settings)
    console.print("Answering the questions")
    with DEFAULT_STYLE:
        answers = {title: build_answer(lab) for title, build_answer in ANSWER_BUILDERS.items()}
        paths = write_page(output_directory, build_preface(lab), answers)
    _log_report(paths, settings)
    return paths[0]


def _prepare_lab(settings: ReportSettings) -> Lab:
    """Train or reuse the three GNNs that `settings` describes, and load the pretrained checkpoints."""
    static = _train_gnn(Static, settings)
    mobile = _train_gnn(Mobile, settings, initial_gnn=static)
    collision = _train_gnn(Collision, settings)
    names = [gnn.scenario.name for gnn in (static, mobile, collision)]
    pretrained = {name: load_checkpoint(f"pretrained:{name}") for name in names}
    return Lab(static, mobile, collision, pretrained, settings.episodes, settings.seed)


def _train_gnn(
    scenario_class: type[Task], settings: ReportSettings, initial_gnn: TrainedGnn | None = None
) -> TrainedGnn:
    """Train a GNN by DAgger, from `initial_gnn` or from random weights, unless a matching run exists."""
    scenario = scenario_class(agents=settings.agents, steps=settings.steps)
    method = Dagger(epochs=settings.epochs, row_updates=settings.updates)
    trainer = TrainerSettings(
        validation_episodes=min(settings.episodes, TrainerSettings().validation_episodes)
    )
    init_from = initial_gnn.checkpoint.source if initial_gnn else None
    source = train_or_reuse(Plan(scenario, Gnn(), method, settings.seed, init_from, trainer))
    run_name = Store().get_run(source.removeprefix("runs:/")).fetch_snapshot().info.run_name
    initialization = f"the {initial_gnn.scenario.name} GNN" if initial_gnn else "random weights"
    return TrainedGnn(load_checkpoint(source), run_name, initialization)


def _log_report(paths: list[Path], settings: ReportSettings) -> None:
    """Log `settings` and the files at `paths` to a new MLflow run."""
    with defer_signals():
        run = Store().start_run("lab report", {"kind": "report"})
        with run.track_status():
            run.log_settings({"report": settings.model_dump()})
            for path in paths:
                run.log_file(path)
