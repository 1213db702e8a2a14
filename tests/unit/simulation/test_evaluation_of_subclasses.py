"""Evaluating user-defined tasks and policies."""

import pytest
import torch

import flockwise as fw
from tests.support.braking_task import Braking
from tests.support.notebook_classes import execute_notebook
from tests.support.tiny_plans import TINY_SCENARIO


def test_evaluate_rejects_cost_term_with_reserved_name():
    class ReservedCostName(Braking):
        def costs(self, state, actions):
            return dict.fromkeys(["cost", "effort"], state.mean(actions.square().sum(-1)))

    with pytest.raises(fw.FlockwiseError, match="'cost', which is a duplicate or reserved name"):
        fw.evaluate(fw.Gnn().build(ReservedCostName(**TINY_SCENARIO)), 2)


def test_evaluate_rejects_requirement_without_measure():
    class UnknownRequirement(Braking):
        requirements = ("fast_fraction",)

    with pytest.raises(fw.FlockwiseError, match="has no such metric"):
        fw.evaluate(fw.Gnn().build(UnknownRequirement(**TINY_SCENARIO)), 2)


def test_evaluation_disables_dropout_and_restores_training_mode():
    policy = execute_notebook()["Reflex"]().build(fw.Mobile(**TINY_SCENARIO))
    expected = fw.simulate(policy).cost.item()
    policy.layer = torch.nn.Sequential(torch.nn.Dropout(0.5), policy.layer)
    assert fw.simulate(policy).cost.item() == expected
    assert fw.evaluate(policy, 1).cost == pytest.approx(expected)
    assert policy.layer.training


def test_baseline_cost_is_independent_of_policy_inputs():
    class WithoutVelocityInput(fw.Mobile):
        inputs = ("reference", "mass")

    actual, expected = (
        fw.evaluate(fw.classical("consensus", task_class(**TINY_SCENARIO)), 2).cost
        for task_class in (WithoutVelocityInput, fw.Mobile)
    )
    assert actual == expected
