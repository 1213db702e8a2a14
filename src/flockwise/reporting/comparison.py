"""Ranking of runs, checkpoints and controllers on common episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import pandas as pd
from matplotlib.figure import Figure

from flockwise.checkpoints.input_files import get_input_files
from flockwise.config.commands import CompareCommand, FigureFormat
from flockwise.reporting.candidates import Source
from flockwise.reporting.charts import plot_message_sizes, plot_ranking, plot_swarm_sizes
from flockwise.reporting.entries import build_entries
from flockwise.reporting.grouping import Sources, resolve_sources
from flockwise.reporting.ranking import (
    build_ranking_notes,
    build_ranking_table,
    evaluate_entry,
    format_ranking_title,
    select_best_result,
)
from flockwise.reporting.scaling import ScalingRow, build_scaling_notes, evaluate_scaling
from flockwise.runtime.errors import create_unknown_name_error
from flockwise.runtime.files import require_replaceable, write_csv
from flockwise.runtime.progress import open_progress_bar
from flockwise.scenarios.task import Task
from flockwise.simulation.tables import HEADINGS, format_with_interval
from flockwise.visualization.rc_params import DEFAULT_STYLE
from flockwise.visualization.rendering import save_figure

DEFAULTS = CompareCommand()
MISSING_VALUE = "–"


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. A *recipe* is a set of trainings that differ only in their seed."""

    title: str
    """A one-line description of the scenario, the episodes and the cost's unit."""
    table: pd.DataFrame
    """One row for each recipe and classical controller, in ascending order of cost.

    - `name`, `controller`: the row's unique name, and its controller's label.
    - `cost`, `cost_ci95`: the mean cost, and the half-width of its 95% interval over training seeds and
      episodes. With one seed the interval covers the episodes only.
    - `episode_ci95`: the half-width over episodes only.
    - `difference`, `difference_ci95`: the paired difference from the lowest-cost recipe.
    - A column for each of `requirements` and `weighted_means`, and another with the suffix `_ci95`.
    - `seeds`: the number of training seeds, or 0 for a classical controller.
    - `message_floats`, `parameters`, `train_seconds`: the message size, the parameter count and the mean
      training time, or NaN where they do not apply.
    - `run_ids`: the MLflow run ids, separated by spaces.

    An interval is NaN if there is only one episode, or all episodes are identical.
    """
    scaling: pd.DataFrame
    """The cost at each swarm size, in the columns `name`, `controller`, `agents`, `cost` and `cost_ci95`."""
    left_out: list[str]
    """The runs in the store that were excluded from the ranking, each with the reason."""
    notes: list[str] = field(default_factory=list)
    """Caveats for interpreting `table`, such as which rows have only one seed."""
    requirements: tuple[str, ...] = ()
    """The columns of `table` that hold the scenario's required fractions, such as `success_fraction`."""
    cost_unit: str = ""
    """The unit of the costs, or an empty string."""
    weighted_means: tuple[str, ...] = ()
    """The columns of `table` that hold weighted means, such as `arrival_time`."""

    def figures(self) -> dict[str, Figure]:
        """Plot the comparison.

        Returns:
            The figures `ranking` and `message_size`, and `swarm_size` unless `scaling` is empty.
        """
        figures = {
            "ranking": plot_ranking(self.table, unit=self.cost_unit),
            "message_size": plot_message_sizes(self.table, unit=self.cost_unit),
        }
        if len(self.scaling):
            figures["swarm_size"] = plot_swarm_sizes(self.scaling, unit=self.cost_unit)
        return figures

    def format_rows(self) -> list[dict[str, str]]:
        """Format `table` as `flockwise compare` prints it.

        Returns:
            For each row, a dictionary from column heading to text, such as `0.131 ± 0.004`.
        """
        return [
            {
                "controller": row["name"],
                "seeds": str(row["seeds"] or MISSING_VALUE),
                "cost": format_with_interval(row["cost"], row["cost_ci95"]),
                "minus the best recipe": format_with_interval(row["difference"], row["difference_ci95"]),
                **{
                    _format_heading(name): _format_fraction(row[name], row[f"{name}_ci95"])
                    for name in self.requirements
                },
                **{
                    _format_heading(name): _format_mean(row[name], row[f"{name}_ci95"])
                    for name in self.weighted_means
                },
                "floats sent": _format_number(row["message_floats"], ".0f"),
                "parameters": _format_number(row["parameters"], ",.0f"),
                "training (s)": _format_number(row["train_seconds"], ".0f"),
            }
            for row in self.table.to_dict("records")
        ]

    def save(self, directory: str | Path, format: FigureFormat = DEFAULTS.format) -> None:
        """Write `table` to `ranking.csv`, `scaling` to `swarm_size.csv`, and each figure to a file.

        Args:
            directory: The output directory. It is created if necessary.
            format: The file format of the figures: `png`, `pdf` or `svg`.

        Raises:
            FlockwiseError: If `format` is unknown, or an output path is an existing file that flockwise did
                not write. Nothing is written in either case.
        """
        directory = Path(directory).expanduser()
        check_output_files(directory, format)
        for name, table in {"ranking": self.table, "swarm_size": self.scaling}.items():
            write_csv(directory / f"{name}.csv", table.columns, table.itertuples(index=False))
        with DEFAULT_STYLE:
            for name, figure in self.figures().items():
                save_figure(figure, directory / f"{name}.{format}")


def compare(
    runs: Sources | None = None,
    *,
    sweep: str | None = None,
    like: Source | None = None,
    episodes: int = DEFAULTS.episodes,
    sizes: Sequence[int] = DEFAULTS.sizes,
    scenario: Task | None = None,
) -> Comparison:
    """Rank policies and the classical controllers by their cost on common test episodes of one scenario.

    Args:
        runs: One source, an iterable of sources, or a mapping from a row name to a source or to a list of
            sources that are the seeds of one recipe. A source is a run id, `runs:/ID`, `latest:SCENARIO`,
            `pretrained:SCENARIO`, a checkpoint path, a run directory, a `Result`, an MLflow `Run`, a
            `Checkpoint`, a `PolicyModule` or a controller. In an iterable, runs that differ only in their
            seed share a row, and every other source has a separate row. By default, the finished runs of
            `sweep` or of the MLflow experiment that trained in the same scenario as `like`.
        sweep: The run id of a sweep, or `latest`. Only its runs are ranked.
        like: The run whose scenario the others must share. Without `runs`, the default is the newest run
            that trained in `scenario`, or else the newest run.
        episodes: The number of test episodes.
        sizes: The numbers of agents at which `Comparison.scaling` is evaluated. It may be empty.
        scenario: The scenario to evaluate in. By default, the scenario that all sources share.

    Returns:
        The ranking, with 95% intervals over training seeds and episodes.

    Raises:
        FlockwiseError: If there is nothing to compare; a source is missing, unfinished, not in `sweep` or
            incompatible with the scenario; or the sources of one row are not distinct seeds of one recipe.
    """
    settings = CompareCommand(episodes=episodes, sizes=tuple(sizes))
    scenario, groups, excluded_runs = resolve_sources(runs, sweep, like, scenario)
    entries = build_entries(groups, scenario)
    resized_scenarios = (
        [] if get_input_files(scenario) else [scenario.with_agents(size) for size in settings.sizes]
    )
    results = []
    scaling_rows = {}
    with open_progress_bar("comparing") as progress:
        for entry in entries:
            results.append(evaluate_entry(entry, settings.episodes))
            scaling_rows[entry.name] = evaluate_scaling(
                entry, resized_scenarios, settings.episodes * scenario.agents
            )
            progress(len(results) / len(entries))
    best = select_best_result(results)
    results.sort(key=lambda result: result.mean_cost)
    notes = build_ranking_notes(results, best, scenario)
    if settings.sizes:
        notes += build_scaling_notes(scaling_rows, scenario)
    # Both tables use the same order, so that a name has the same marker in every figure.
    scaling = [row for result in results for row in scaling_rows[result.entry.name]]
    return Comparison(
        title=format_ranking_title(results, scenario, settings.episodes),
        table=build_ranking_table(results, best, scenario),
        scaling=pd.DataFrame(scaling, columns=ScalingRow._fields),
        left_out=excluded_runs,
        notes=notes,
        requirements=scenario.requirements,
        cost_unit=scenario.cost_unit,
        weighted_means=tuple(scenario.weights),
    )


def check_output_files(directory: Path, format: FigureFormat) -> None:
    """Raise `FlockwiseError` if `Comparison.save(directory, format)` would reject one of its files."""
    if format not in get_args(FigureFormat):
        raise create_unknown_name_error("format", format, get_args(FigureFormat))
    for name in ("ranking", "swarm_size"):
        require_replaceable(directory / f"{name}.csv")
    for name in ("ranking", "message_size", "swarm_size"):
        require_replaceable(directory / f"{name}.{format}")


def _format_heading(column: str) -> str:
    return HEADINGS.get(column, column.removesuffix("_fraction").replace("_", " "))


def _format_fraction(mean: float, half_width: float) -> str:
    """Return text such as `97.5% ± 1.2%`, with more digits if `half_width` would round to 0."""
    if math.isnan(half_width):
        return _format_number(mean, ".1%")
    digits = max(1, -math.floor(math.log10(100 * half_width))) if half_width else 1
    return f"{mean:.{digits}%} ± {half_width:.{digits}%}"


def _format_mean(mean: float, half_width: float) -> str:
    return MISSING_VALUE if math.isnan(mean) else format_with_interval(mean, half_width)


def _format_number(value: float, format_spec: str) -> str:
    return MISSING_VALUE if math.isnan(value) else format(value, format_spec)
