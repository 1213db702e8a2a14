"""The fingerprints of a plan change exactly when the code that it runs does."""

import pytest

import flockwise as fw
from tests.support.notebook_classes import create_notebook_plan, execute_notebook

LAYER_TEMPLATE = """
from torch_geometric.nn import SAGEConv

class CustomConv(SAGEConv):
    def message(self, x_j):
        return {message}
"""


def compute_notebook_fingerprint(gain, factor):
    return create_notebook_plan(execute_notebook(gain, factor)).compute_fingerprints(None)["config"]


def compute_layer_fingerprint(message):
    namespace = {"__name__": "notebook"}
    exec(LAYER_TEMPLATE.format(message=message), namespace)
    return fw.Plan(fw.Mobile(), fw.Conv(layer=namespace["CustomConv"])).compute_fingerprints(None)["config"]


@pytest.mark.parametrize(
    ("container", "factor"),
    [("{'k': %s}", "GAIN['k']"), ("[%s]", "GAIN[0]"), ("torch.tensor([%s])", "GAIN.item()")],
    ids=["dict", "list", "tensor"],
)
def test_fingerprint_depends_on_value_in_global_container(container, factor):
    original, repeated, changed = (
        compute_notebook_fingerprint(container % value, factor) for value in (1.0, 1.0, 2.0)
    )
    assert original == repeated != changed


def test_fingerprint_depends_on_slice_constant():
    original, repeated, changed = (
        compute_notebook_fingerprint("(1, 2, 3)", f"sum(GAIN[0:{stop}])") for stop in (1, 1, 2)
    )
    assert original == repeated != changed


def test_fingerprint_depends_on_custom_layer_code():
    original, repeated, changed = map(compute_layer_fingerprint, ["x_j", "x_j", "-x_j"])
    assert original == repeated != changed


def test_results_version_changes_recipe_and_config_but_not_task(monkeypatch):
    plan = fw.Plan(fw.Mobile(), fw.Gnn())
    original = plan.compute_fingerprints(None)
    monkeypatch.setattr("flockwise.tracking.plan.RESULTS_VERSION", -1)
    changed = plan.compute_fingerprints(None)
    assert {tag for tag in original if original[tag] != changed[tag]} == {"recipe", "config"}
