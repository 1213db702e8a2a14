"""The table columns, charts and run colors of MLflow's UI, in the format of its local storage."""

from collections.abc import Sequence
from colorsys import hls_to_rgb
from typing import Any

from mlflow.entities import Run

from flockwise.tracking.database import parse_local_path
from flockwise.tracking.metric_names import list_metric_names, list_task_metrics, list_task_requirements
from flockwise.tracking.tags import PARENT_TAG

UiState = dict[str, Any]

MAIN_PARAMS = ("model", "method", "scenario", "seed")
DERIVED_PARAMS = ("parameters", "message_floats", "global_information")  # logged, but not settings
MAX_VARYING_PARAMS = 4
TEST_COST = "test/cost"
VALIDATION_COST = "val/cost"
IMAGE_KEYS = ("cost", "velocities", "paths")
COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#D62728", "#9467BD", "#56B4E9"),
    *("#8C564B", "#E377C2", "#7F7F7F", "#BCBD22", "#1A237E", "#1B5E20"),
)
HUE_STEP = (3 - 5**0.5) / 2  # the golden angle, in turns, which keeps successive hues far apart

NAME_COLUMN = "attributes.`Run Name`"
SECTION_ID = "epochs"
RUN_PAGE_COLUMN_COUNT = 2  # more columns would crop the images

# In pixels.
NAME_COLUMN_WIDTH = 330
MIN_COLUMN_WIDTH = 90
CHARACTER_WIDTH = 7
HEADER_PADDING = 30
CARD_HEIGHT = 470


def build_experiment_page_state(runs: Sequence[Run]) -> UiState:
    """Return the state of the table and charts that compare `runs`."""
    widths = {
        f"{category}.`{key}`": max(MIN_COLUMN_WIDTH, CHARACTER_WIDTH * len(key) + HEADER_PADDING)
        for category, key in _select_columns(runs)
    }
    charts = [*_build_line_charts(runs), *_build_image_charts(runs)]
    return _build_section_state(charts, column_count=1) | {
        "selectedColumns": list(widths),
        "columnOrder": [NAME_COLUMN, *widths],
        "columnWidths": {NAME_COLUMN: NAME_COLUMN_WIDTH, **widths},
        "runsHiddenMode": "SHOW_ALL",  # by default the charts draw only the first ten runs
    }


def build_run_page_state(run: Run) -> UiState:
    """Return the state of the "Model metrics" tab of `run`, with the images before the line charts."""
    charts = [*_build_image_charts([run]), *_build_line_charts([run])]
    # This tab has no defaults for missing keys.
    return _build_section_state(charts, RUN_PAGE_COLUMN_COUNT) | {
        "autoRefreshEnabled": True,
        "globalLineChartConfig": {"xAxisKey": "step", "lineSmoothness": 0, "selectedXAxisMetricKey": ""},
    }


def build_row_state(runs: Sequence[Run]) -> UiState:
    """Return the state that expands every parent in `runs`, and hides from the charts runs without curves."""
    parent_ids = {run.data.tags[PARENT_TAG] for run in runs if PARENT_TAG in run.data.tags}
    return {
        "runsExpanded": dict.fromkeys(sorted(parent_ids), True),
        "runsVisibilityMap": {run.info.run_id: False for run in runs if not _has_curves(run)},
    }


def build_sort_query(runs: Sequence[Run]) -> dict[str, str]:
    """Return the URL query that sorts `runs` by their first task-specific requirement, or else by cost."""
    if requirement_keys := _list_requirement_keys(runs):
        return {"orderByKey": f"metrics.`{requirement_keys[0]}`", "orderByAsc": "false"}
    return {"orderByKey": f"metrics.`{TEST_COST}`", "orderByAsc": "true"}


def assign_colors(runs: Sequence[Run]) -> dict[str, str]:
    """Return a distinct color by run id for the `runs` that have curves. MLflow's hashed colors collide."""
    charted_runs = sorted(filter(_has_curves, runs), key=lambda run: run.info.start_time)
    return {run.info.run_id: _compute_color(index) for index, run in enumerate(charted_runs)}


def _select_columns(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """Return each column's category and key. Scores and varying parameters are first, to fit the window."""
    logged_keys = {key for run in runs for key in run.data.metrics}
    score_keys = [TEST_COST, *_list_requirement_keys(runs)]
    varying_params = _list_varying_params(runs)
    secondary_keys = [
        "test/cost_before",
        *(f"test/{name}" for name in list_task_metrics(runs)),
        "test/safe_fraction",
        "message_floats",
        *(f"baseline/{name}" for name in list_metric_names(runs, "baseline")),
    ]
    return [
        *(("metrics", key) for key in score_keys),
        *(("params", key) for key in varying_params),
        *(("metrics", key) for key in secondary_keys if key in logged_keys and key not in score_keys),
        *(("params", key) for key in MAIN_PARAMS if key not in varying_params),
    ]


def _list_requirement_keys(runs: Sequence[Run]) -> list[str]:
    """Return the `test/` keys of the task-specific requirements that any of `runs` has logged."""
    logged_names = list_metric_names(runs, "test")
    return [f"test/{name}" for name in list_task_requirements(runs) if name in logged_names]


def _list_varying_params(runs: Sequence[Run]) -> list[str]:
    """Return up to `MAX_VARYING_PARAMS` settings that all `runs` have, and whose values differ."""
    run_params = [run.data.params for run in runs if run.data.params]
    if not run_params:
        return []
    shared_keys = set(run_params[0]).intersection(*run_params).difference(DERIVED_PARAMS)
    varying_keys = {key for key in shared_keys if len({params[key] for params in run_params}) > 1}
    main_keys = [key for key in MAIN_PARAMS if key in varying_keys]
    return [*main_keys, *sorted(varying_keys.difference(MAIN_PARAMS))][:MAX_VARYING_PARAMS]


def _build_line_charts(runs: Sequence[Run]) -> list[UiState]:
    scales = {f"val/{name}": "linear" for name in list_task_metrics(runs)} | {VALIDATION_COST: "log"}
    return [
        {"type": "LINE", "metricKey": key, "xAxisKey": "step", "scaleType": scale, "lineSmoothness": 0}
        for key, scale in scales.items()
    ]


def _build_image_charts(runs: Sequence[Run]) -> list[UiState]:
    # With `showRunParams`, a run's parameters fill the card and push the image out of the viewport.
    return [
        {"type": "IMAGE", "imageKeys": [key], "step": 0, "showRunParams": False}
        for key in IMAGE_KEYS
        if any(_has_image(run, key) for run in runs)
    ]


def _build_section_state(charts: Sequence[UiState], column_count: int) -> UiState:
    """Return the state of a section that shows `charts` above MLflow's generated sections."""
    shared_options = {"metricSectionId": SECTION_ID, "deleted": False, "isGenerated": False}
    section = {"uuid": SECTION_ID, "name": "By epoch", "display": True, "cardHeight": CARD_HEIGHT}
    return {
        "isAccordionReordered": True,  # otherwise the UI sorts its generated sections first
        "compareRunCharts": [
            chart | shared_options | {"uuid": f"chart-{index}"} for index, chart in enumerate(charts)
        ],
        "compareRunSections": [section | {"columns": column_count}],
    }


def _has_curves(run: Run) -> bool:
    """Return whether `run` has a validation curve, or is a running training that will log one."""
    is_running_training = run.data.tags.get("kind") == "training" and run.info.status == "RUNNING"
    return is_running_training or VALIDATION_COST in run.data.metrics


def _has_image(run: Run, key: str) -> bool:
    """Return whether `run` has logged an image under `key`; True if that is not known yet, or not locally."""
    artifact_directory = parse_local_path(run.info.artifact_uri)
    if artifact_directory is None:
        return True
    image_directory = artifact_directory / "images"
    if not image_directory.exists():
        return run.info.status == "RUNNING"
    return any(image_directory.glob(f"{key}[+%]step*"))


def _compute_color(index: int) -> str:
    if index < len(COLORS):
        return COLORS[index]
    rgb = hls_to_rgb(index * HUE_STEP % 1, l=0.35 + 0.1 * (index % 3), s=0.7)
    return "#" + bytes(round(255 * channel) for channel in rgb).hex().upper()
