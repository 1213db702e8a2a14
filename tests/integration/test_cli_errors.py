"""Invalid command lines fail with a one-line message, before any file is written."""

import subprocess
import sys
from pathlib import Path

import pytest

import flockwise as fw
from tests.support.tiny_plans import TINY_OVERRIDES

EXPECTED_MESSAGES = {
    "train scenario=mobil": "unknown scenario 'mobil'; choose from: assignment, collision, flocking",
    "train model.depth=3": "unknown setting 'model.depth'; choose from: shift, widths, taps",
    "train scenario.name=mobile": "unknown setting 'scenario.name'",
    "train trainer=3": "set one of its fields, such as trainer.validation_episodes=",
    "train +seed=1": "write '\\+seed=1' as seed=VALUE",
    "train scenario.agents=1.5": "scenario.agents=1.5: must be an integer",
    "train scenario.agents=0": "scenario.agents=0: .* greater than or equal to 1",
    "train scenario.agents=99999999999": "scenario.agents=99999999999",
    "train scenario.link_loss=nan": "scenario.link_loss=nan",
    "train scenario.limit=box": "'norm' or 'axis'",
    "train scenario.layout=absent.csv": "layout 'absent.csv' does not exist",
    "train scenario.agents=1000000": "training data needs about",
    "train method=closed_loop method.variations=[{loss:1}]": "method.variations: unknown setting",
    "train model.taps=[4]": "model.taps needs 2 entries",
    "train model.widths=[": "cannot parse the setting",
    "train method.variations=[]": "select a method that has it, such as method=closed_loop",
    "train method=closed_loop method.variations=[{agents:[0,9]}]": "method.variations: scenario.agents=0",
    "train method=closed_loop method.variations=[{agents:[9,5]}]": r"write a range as \[low, high\]",
    "train seed=-1": "seed=-1",
    "train seed=0,1": "add -m",
    "train -m scenario.agents=5,0": "scenario.agents=0",
    "train -m seed=range(0,100000000)": "1,000 jobs",
    "train hydra/launcher=joblib": "no effect outside a sweep; add -m",
    "train hydrant=1": "unknown setting 'hydrant'",
    "train -m scenario=glob(x*)": "matches no choice",
    "train init_from=pretrained:mobile model.width=3": "holds the model .* its weights fit no other",
    "train mobile": "'mobile' is not a setting",
    "train trainer.device=tpu": "device=tpu",
    "train init_from=absent.ckpt": "checkpoint 'absent.ckpt' does not exist",
    "train init_from=latest:static": "no runs here yet",
    "evaluate": "set exactly one of",
    "evaluate controller=local checkpoint=pretrained:static": "set exactly one of",
    "evaluate controller=local episodes=0": "episodes=0",
    "evaluate controller=local episodes=1000000000000000000000": "less than or equal to 1000000",
    "evaluate controller=local out=cost.txt": ".json or .csv",
    "evaluate controller=local scenario.radius=9": "unused, because scenario.graph=nearest",
    "evaluate scenario=mobile controller=local scenario.guard_margin=1": "there is no guard",
    "evaluate controller=averaging hops=0": "hops=0",
    "evaluate controller=local hops=2": "hops=2 applies only to controller=averaging",
    "evaluate checkpoint=pretrained:moble": "unknown pretrained policy 'moble'; choose from",
    "evaluate scenario=flocking controller=flooding": "does not work in 'flocking'",
    "evaluate controller=flooding scenario.agents=1000000": "flooding .* needs about 11,175.9 GiB.*consensus",
    "simulate controller=local": "out= must be",
    "simulate controller=local episodes=5 out=a.gif": "an image shows one episode",
    "simulate controller=local scenario.steps=1000000 episodes=9999 out=a.npz": "recording .* use evaluate",
    "simulate controller=local start=a.npz out=a.npz": "would overwrite an input",
    "export": "set checkpoint=",
    "compare": "no runs here yet",
    "ui port=0": "port=0",
}
IMPORT_CHECK_PROGRAM = """
import sys
import flockwise.cli.main
for arguments in sys.argv[1:]:
    sys.argv[1:] = arguments.split()
    try:
        flockwise.cli.main.main()
    except SystemExit as error:
        print(error.code, file=sys.stderr)
assert "torch" not in sys.modules
"""


@pytest.mark.parametrize("arguments", EXPECTED_MESSAGES)
def test_invalid_command_raises_one_line_error_and_writes_nothing(cli, arguments):
    with pytest.raises(fw.FlockwiseError, match=EXPECTED_MESSAGES[arguments]) as exception_info:
        cli(arguments)
    assert "\n" not in str(exception_info.value) and not list(Path().iterdir())


def test_node_rank_is_rejected_in_single_node_training(cli, monkeypatch):
    monkeypatch.setenv("NODE_RANK", "1")
    with pytest.raises(fw.FlockwiseError, match="NODE_RANK=1"):
        cli(f"train {TINY_OVERRIDES}")


def test_help_and_invalid_overrides_do_not_import_torch():
    invalid_commands = ["train scenario.agnets=3", "evaluate controller=nobody", "train seed=x"]
    result = subprocess.run(
        [sys.executable, "-c", IMPORT_CHECK_PROGRAM, "--help", "train --help", *invalid_commands],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "commands:" in result.stdout and "scenario.agents=100" in result.stdout
    assert [line.partition(":")[0] for line in result.stderr.splitlines()] == ["flockwise"] * 3
