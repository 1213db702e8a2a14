"""Commands and library functions overwrite generated files, and never a user's files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import flockwise as fw
from flockwise.runtime.provenance import is_generated_file
from flockwise.tracking import results
from flockwise.tracking.outbox import Outbox
from flockwise.tracking.tracked_run import TrackedRun
from tests.support.paths import STORED_DIRECTORY
from tests.support.tiny_plans import TINY_SCENARIO, create_tiny_plan

USER_CSV = "x,y\n0,0\n5,0\n10,0\n"
UNMARKED_IMAGE = STORED_DIRECTORY / "outputs-1/swarm.png"
USER_FILE_WRITERS = {
    "csv": lambda path: path.write_text(USER_CSV),
    "json": lambda path: path.write_text(json.dumps({"cost": 1})),
    "npz": lambda path: np.savez(path, positions=np.zeros((1, 1, 3, 2))),
    "gif": lambda path: Image.new("P", (9, 9)).save(path),
    **dict.fromkeys(["png", "pdf", "svg"], lambda path: Figure().savefig(path)),
}


@pytest.mark.parametrize("suffix", USER_FILE_WRITERS)
def test_command_overwrites_generated_file_but_not_user_file(cli, suffix):
    path = Path(f"out.{suffix}")
    subcommand = "evaluate episodes=1" if suffix in ("csv", "json") else "simulate"
    arguments = f"{subcommand} controller=local scenario.agents=3 scenario.steps=2 out={path}"
    cli(arguments)
    first_content = path.read_bytes()
    cli(f"{arguments} seed=1")
    assert path.read_bytes() != first_content

    USER_FILE_WRITERS[suffix](path)
    user_content = path.read_bytes()
    with pytest.raises(fw.FlockwiseError, match="not written by flockwise"):
        cli(arguments)
    assert path.read_bytes() == user_content


def test_library_functions_do_not_overwrite_user_file():
    policy = fw.load_policy("pretrained:mobile", fw.Mobile(**TINY_SCENARIO))
    writers = {
        "a.csv": fw.evaluate(policy, 1).save,
        "a.npz": fw.simulate(policy).save,
        "a.ckpt": fw.load_checkpoint("pretrained:mobile").save,
        "a.png": lambda path: fw.save_figure(Figure(), path),
        "test.csv": lambda _: fw.train(create_tiny_plan(), "."),
        "index.html": lambda _: fw.write_report("."),
    }
    for file_name, write_file in writers.items():
        Path(file_name).write_text(USER_CSV)
        with pytest.raises(fw.FlockwiseError, match=f"{file_name}' was not written by flockwise"):
            write_file(file_name)
        assert Path(file_name).read_text() == USER_CSV
        Path(file_name).unlink()


@pytest.mark.parametrize("scenario_class", [fw.Mobile, fw.Flocking, fw.Navigation])
def test_tables_of_each_scenario_are_classified_as_generated(monkeypatch, scenario_class):
    policy = fw.Filter().build(scenario_class(agents=4, steps=2))
    fw.evaluate(policy, 1, explain=True).save("cost.csv")
    monkeypatch.setattr(fw.Comparison, "figures", lambda _: {})
    fw.compare(policy, episodes=2, sizes=[]).save(".")
    assert [is_generated_file(path) for path in Path().glob("*.csv")] == [True] * 3


def test_compare_checks_output_paths_before_loading_runs(cli):
    shutil.copy(UNMARKED_IMAGE, "message_size.png")
    with pytest.raises(fw.FlockwiseError, match=r"message_size\.png' was not written by flockwise"):
        cli("compare out=.")  # loading runs would raise another error, since there is no store


def test_run_skips_plot_that_would_overwrite_user_file(monkeypatch, capsys):
    checkpoint = fw.load_checkpoint("pretrained:mobile")
    checkpoint.save("best.ckpt")
    shutil.copy(UNMARKED_IMAGE, "cost.png")
    plan = create_tiny_plan()
    evaluations = [fw.evaluate(checkpoint.policy(plan.scenario), 1)]
    monkeypatch.setattr(results, "create_policy_figures", lambda *_: {"cost": Figure(), "paths": Figure()})
    results.save_results(plan, evaluations, Outbox(TrackedRun("unreachable", "0"), Path()))
    assert Path("cost.png").read_bytes() == UNMARKED_IMAGE.read_bytes()
    assert is_generated_file(Path("paths.png"))
    assert "'cost.png' may be a user's file" in capsys.readouterr().err
