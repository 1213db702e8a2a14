"""The programs and commands in the documentation of releases 0.1.0 (`docs-1`) and 0.2.0 (`docs-2`).

The stored code is verbatim: each page's Python blocks, the code cells of one notebook, and all shell blocks
in `commands.txt`. The tests reduce the sizes from outside.
"""

import json
import re
import runpy
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import flockwise as fw
from flockwise.cli.composition import load_config
from flockwise.cli.overrides import quote_override
from tests.support.paths import REPOSITORY_ROOT, STORED_DIRECTORY
from tests.support.tiny_plans import TINY_METHOD, TINY_SCENARIO, TINY_TRAINER

NOTEBOOK_SIZES = "AGENTS, STEPS, EPISODES, EPOCHS, UPDATES, LARGE = 10, 4, 2, 1, 1, 12"
PLUGIN_CHOICES = {"scenario=ring", "scenario=formation"}  # test_released_programs.py covers them


def execute_program(relative_path, namespace=None):
    """Execute a stored program with the globals `namespace`, and return its globals."""
    return runpy.run_path(str(STORED_DIRECTORY / relative_path), namespace)


def read_commands(program):
    """Return the arguments of each distinct stored shell command that runs `program`."""
    script = "".join(path.read_text("utf-8") for path in STORED_DIRECTORY.glob("docs-*/commands.txt"))
    script = script.replace("\\\n", "")
    for name, value in re.findall(r'^(\w+)="(.*)"$', script, re.MULTILINE):
        script = script.replace(f"${name}", value)
    commands = [shlex.split(line, comments=True) for line in script.splitlines()]
    return sorted({tuple(command[1:]) for command in commands if command[:1] == [program]})


@pytest.fixture
def tiny_defaults(monkeypatch):
    """Reduce the sizes of the scenarios, methods and plans that a program creates."""
    mobile_class, plan_class = fw.Mobile, fw.Plan

    def create_plan(*args, **kwargs):
        plan = plan_class(*args, **kwargs)
        method = plan.method.replace(**TINY_METHOD | {"epochs": 1})
        return replace(plan, method=method, trainer=fw.TrainerSettings(**TINY_TRAINER))

    monkeypatch.setattr(fw, "Mobile", lambda **settings: mobile_class(**settings | TINY_SCENARIO))
    monkeypatch.setattr(fw, "Dagger", partial(fw.Dagger, **TINY_METHOD))
    monkeypatch.setattr(fw, "Plan", create_plan)
    monkeypatch.setattr(fw, "compare", partial(fw.compare, episodes=2, sizes=[]))


def test_readme_program_plots_costs(tiny_defaults):
    namespace = execute_program("docs-2/readme-1.py")  # identical in both releases
    assert namespace["results"][1].controller == "consensus" and Path("cost.png").exists()


def test_stepping_program_advances_state(tiny_defaults):
    assert execute_program("docs-2/extending-1.py")["state"].step == 1


def test_custom_method_program_trains(store, no_plots, tiny_defaults):
    execute_program("docs-2/extending-2.py", {"fw": fw})
    (run,) = store.search_finished_trainings()
    assert "last_step" in run.data.params.values()


def test_lightning_program_loads_best_checkpoint(tiny_defaults):
    assert isinstance(execute_program("docs-2/training-1.py")["policy"], fw.Policy)


def test_comparison_program_ranks_named_groups(store, no_plots, tiny_defaults):
    table = execute_program("docs-2/training-2.py", {"fw": fw})["comparison"].table
    assert table.set_index("name").loc[["shipped", "mine"], "seeds"].tolist() == [1, 2]


def test_fine_tuning_notebook_executes(store, no_plots):
    path = STORED_DIRECTORY / "docs-2/3-fine-tuning.ipynb"
    parameters, *cells = ["".join(cell["source"]) for cell in json.loads(path.read_text("utf-8"))["cells"]]
    namespace = {"__name__": "__main__"}
    try:
        for source in parameters, NOTEBOOK_SIZES, *cells:
            exec(source.removeprefix("%matplotlib inline"), namespace)
    finally:
        plt.close("all")


def test_commands_load_their_configs():
    commands = read_commands("flockwise")
    assert commands
    for command, *overrides in commands:
        if "-m" in overrides:  # load the first job of the sweep
            overrides = [override.partition(",")[0] for override in overrides if override != "-m"]
            overrides = [override for override in overrides if "hydra" not in override]
        if PLUGIN_CHOICES.isdisjoint(overrides):
            load_config(command, [quote_override(override) for override in overrides])


def test_make_targets_exist():
    targets = re.findall(r"^([a-z-]+):", (REPOSITORY_ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert {target for target, *_ in read_commands("make")} <= set(targets)


def test_policy_has_stages_method():
    """The upgrade steps of release 0.2.0 name `Policy.stages`."""
    assert fw.Gnn().build(fw.Mobile()).stages() is not None
