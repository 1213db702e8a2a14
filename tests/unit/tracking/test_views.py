"""The UI's columns, charts and sort order follow the metrics that each task declares."""

import json

import pytest

import flockwise as fw
from flockwise.tracking.tags import REQUIREMENTS_TAG
from flockwise.tracking.tracked_run import create_metrics
from flockwise.tracking.views import build_experiment_page_state, build_sort_query


def create_run(metric_names, requirements):
    """Return a fine-tuning that has logged `metric_names`. With `requirements` None, it has no tag."""
    from mlflow.entities import Run, RunData, RunInfo, RunTag  # after flockwise has disabled telemetry

    keys = [f"{stage}/{name}" for stage in ("val", "test") for name in ("cost", *metric_names)]
    metrics = create_metrics(dict.fromkeys([*keys, "test/cost_before", "baseline/direct"], 1.0), step=0)
    tags = [] if requirements is None else [RunTag(REQUIREMENTS_TAG, json.dumps(requirements))]
    info = RunInfo("0", "0", "user", "FINISHED", 0, 0, "active", artifact_uri="artifacts")
    return Run(info, RunData(metrics, tags=tags))


def list_chart_keys(state):
    return [chart["metricKey"] for chart in state["compareRunCharts"]]


@pytest.mark.parametrize("requirements", [fw.Navigation.requirements, None], ids=["tagged", "release 0.2.0"])
def test_navigation_runs_are_sorted_and_charted_by_success(requirements):
    runs = [create_run(["arrival_time", "safe_fraction", "success_fraction"], requirements)]
    state = build_experiment_page_state(runs)
    assert list_chart_keys(state) == ["val/success_fraction", "val/arrival_time", "val/cost"]
    assert state["selectedColumns"][:6] == [
        "metrics.`test/cost`",
        "metrics.`test/success_fraction`",
        "metrics.`test/cost_before`",
        "metrics.`test/arrival_time`",
        "metrics.`test/safe_fraction`",
        "metrics.`baseline/direct`",
    ]
    assert build_sort_query(runs) == {"orderByKey": "metrics.`test/success_fraction`", "orderByAsc": "false"}


def test_collision_runs_are_sorted_and_charted_by_cost():
    runs = [create_run(["safe_fraction", "median_separation"], fw.Collision.requirements)]
    assert list_chart_keys(build_experiment_page_state(runs)) == ["val/cost"]
    assert build_sort_query(runs) == {"orderByKey": "metrics.`test/cost`", "orderByAsc": "true"}


def test_custom_task_runs_are_sorted_by_declared_requirement():
    runs = [create_run(["coverage", "idle_fraction"], ["coverage"])]
    assert list_chart_keys(build_experiment_page_state(runs))[0] == "val/coverage"
    assert build_sort_query(runs) == {"orderByKey": "metrics.`test/coverage`", "orderByAsc": "false"}
