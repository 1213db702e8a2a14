"""Tracked trainings of scenarios, architectures and methods that a script or notebook defines."""

import json

import pytest

import flockwise as fw
from flockwise.tracking.tags import REQUIREMENTS_TAG
from flockwise.tracking.views import build_sort_query
from tests.support.braking_task import Braking
from tests.support.notebook_classes import create_notebook_plan, execute_notebook
from tests.support.tiny_plans import TINY_SCENARIO, create_tiny_plan


def test_notebook_classes_train_reload_and_compare(store, request):
    namespace = execute_notebook()
    result = fw.train(create_notebook_plan(namespace))
    policy = fw.load_policy(result.checkpoint)
    assert (policy.label, policy.scenario) == ("reflex", create_notebook_plan(namespace).scenario)
    assert fw.evaluate(policy, 4).cost == pytest.approx(result.evaluations[0].cost)
    costs = store.client.get_metric_history(result.run_id, "val/cost")
    assert costs[-1].value < costs[0].value

    request.getfixturevalue("no_plots")
    fw.train(create_notebook_plan(namespace, seed=1))
    assert list(fw.compare(episodes=4, sizes=[]).table.query("controller == 'reflex'")["seeds"]) == [2]


def test_run_is_reused_until_notebook_code_changes(store, no_plots):
    original, repeated, changed = (
        fw.train_or_reuse(create_notebook_plan(execute_notebook(gain))) for gain in ("1.0", "1.0", "2.0")
    )
    assert original == repeated != changed


def test_custom_task_logs_terminal_cost_and_declared_requirement(store):
    result = fw.train(create_tiny_plan("closed_loop", scenario=Braking(**TINY_SCENARIO)))
    trajectory = fw.simulate(fw.load_policy(result.checkpoint), 4)
    metrics = result.evaluations[0].figures()
    assert metrics["speed"] == pytest.approx(trajectory.velocities[:, -1].square().sum(-1).mean().item())
    assert metrics["cost"] == pytest.approx(trajectory.cost.mean().item())

    run = store.client.get_run(result.run_id)
    assert 0 < run.data.metrics["val/slow_fraction"] < 1
    assert json.loads(run.data.tags[REQUIREMENTS_TAG]) == ["slow_fraction"]
    assert build_sort_query([run])["orderByKey"] == "metrics.`test/slow_fraction`"
