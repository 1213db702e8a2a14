"""`train` and `train_or_reuse` reject an invalid plan before they write a file."""

from pathlib import Path

import pytest

import flockwise as fw
from tests.support.notebook_classes import create_notebook_plan, execute_notebook


def test_invalid_plan_is_rejected_before_any_file_is_written():
    class Unnamed(fw.Mobile):
        pass

    class DuplicateGnn(fw.Gnn):
        name = "gnn"

    class Unserializable(fw.Mobile):
        name = "unserializable"
        shape: object = print

    class WithoutExpert(fw.Task):
        name = "without_expert"
        inputs = ("velocity",)
        draw = observe = costs = lambda *_: {}

    stale_namespace = execute_notebook()
    plans_by_message = {
        "Unnamed must define its name": fw.Plan(Unnamed(), fw.Gnn()),
        "DuplicateGnn and Gnn are both named 'gnn'": fw.Plan(fw.Mobile(), DuplicateGnn()),
        "must be plain data": fw.Plan(Unserializable(), fw.Gnn()),
        "has no expert to imitate": fw.Plan(WithoutExpert(), fw.Gnn()),
        "Windy has been defined again": create_notebook_plan(stale_namespace),
        "other processes cannot import Windy": create_notebook_plan(execute_notebook(), processes=2),
        "expected the settings of a model": fw.Plan(fw.Mobile(), fw.Gnn),
    }
    for message, plan in plans_by_message.items():
        for train in (fw.train, fw.train_or_reuse):
            with pytest.raises(fw.FlockwiseError, match=message):
                train(plan)
    assert not list(Path().iterdir())
