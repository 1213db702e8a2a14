"""The example package, the README's program and the training commands in the manual."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from flockwise.cli.factories import create_plan
from flockwise.cli.unused_options import reject_unused_training_options
from tests.support.command_line import parse_config
from tests.support.forked_process import shares_forkserver
from tests.support.paths import REPOSITORY_ROOT
from tests.support.plugin_packages import SITE_DIRECTORY, run_with_plugins


@shares_forkserver
def test_example_package_installs_and_trains_to_twice_expert_cost(store):
    shutil.copytree(REPOSITORY_ROOT / "examples/own_package", "source")
    options = f"--quiet --no-index --no-deps --no-build-isolation --target {SITE_DIRECTORY}"
    subprocess.run([sys.executable, "-m", "pip", "install", *options.split(), "./source"], check=True)
    run_with_plugins(
        "train scenario=formation method.epochs=2 method.episodes=8 method.row_updates=150 "
        "method.batch_rows=2048 trainer.plot_every=0",
        "train scenario=ring scenario.agents=5 scenario.steps=3 model=gossip method=closed_loop "
        "method.epochs=1 method.episode_updates=1 trainer.plot_every=0",
    )
    _, formation_run = store.search_finished_trainings()
    # The expert observes the drift, which a policy without memory cannot estimate.
    assert formation_run.data.metrics["test/cost"] < 2 * formation_run.data.metrics["baseline/centralized"]


def test_readme_program_shows_policy_outperforming_consensus():
    program = re.search(
        r"```python\n(.*?)```", (REPOSITORY_ROOT / "README.md").read_text("utf-8"), re.DOTALL
    )[1]
    exec(program, namespace := {})
    policy_result, consensus_result = namespace["results"]
    assert policy_result.cost < consensus_result.cost and Path("cost.png").exists()


def test_documented_training_commands_have_no_unused_settings():
    pages = [REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md")]
    text = "".join(page.read_text("utf-8") for page in pages).replace("\\\n", "")
    command_lines = re.findall(r"^flockwise train ([^#\n]*method\.[^#\n]*)", text, re.MULTILINE)
    assert command_lines
    for overrides in command_lines:
        if "gossip" not in overrides and "-m " not in overrides:  # these need a plug-in or a sweep
            config = parse_config("train", overrides.replace("'", ""))
            reject_unused_training_options(config, [create_plan(config)])
