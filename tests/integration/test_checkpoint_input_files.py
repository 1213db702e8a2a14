"""Checkpoints of scenarios with input files, which may later be changed, deleted or overridden."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import flockwise as fw
from flockwise.checkpoints.fingerprints import compute_scenario_digest
from tests.support.command_line import parse_scenario, save_untrained_checkpoint
from tests.support.tiny_plans import TINY_OVERRIDES

LAYOUT_CSV = "x,y\n0,0\n5,0\n10,0\n"


class Posts(fw.Mobile):
    """A scenario with a second input file, whose row count determines the shape of an array."""

    name = "posts"
    input_files: ClassVar[tuple[str, ...]] = ("layout", "posts")
    posts: str | None = None

    def draw(self, random):
        posts = np.loadtxt(self.posts, ndmin=2) if self.posts else np.zeros((1, 2))
        return super().draw(random) | {"posts": posts}


@pytest.fixture
def scenario():
    """The scenario of the checkpoint `posts.ckpt`, which is written together with its two input files."""
    Path("line.csv").write_text(LAYOUT_CSV)
    Path("posts.txt").write_text("1 2\n3 4\n")
    scenario = Posts(layout="line.csv", posts="posts.txt", steps=3, link_loss=0.2)
    save_untrained_checkpoint("posts.ckpt", scenario, fw.Filter(), fw.Dagger())
    return scenario


def test_checkpoint_restores_input_files(scenario):
    assert parse_scenario("checkpoint=posts.ckpt") == scenario


def test_layout_with_other_agent_count_is_ignored(scenario, capsys):
    resized = parse_scenario("checkpoint=posts.ckpt scenario.agents=5")
    assert (resized.agents, resized.layout, resized.posts) == (5, None, "posts.txt")
    assert "layout 'line.csv' has another agent count" in capsys.readouterr().err


def test_deleted_input_file_is_ignored(scenario, capsys):
    Path("posts.txt").unlink()
    assert parse_scenario("checkpoint=posts.ckpt") == scenario.replace(posts=None)
    assert "posts 'posts.txt' does not exist" in capsys.readouterr().err


@pytest.mark.parametrize(("field", "text"), [("layout", LAYOUT_CSV.replace("10", "11")), ("posts", "5 6\n")])
def test_modified_input_file_is_rejected(scenario, field, text):
    original_digest = compute_scenario_digest(scenario)
    module = fw.PolicyModule(scenario, fw.Filter(), fw.Dagger())
    fw.load_checkpoint("posts.ckpt").save("posts.ckpt")
    Path(getattr(scenario, field)).write_text(text)
    assert compute_scenario_digest(scenario) != original_digest
    for operation in (
        lambda: parse_scenario("checkpoint=posts.ckpt"),
        lambda: fw.compare("posts.ckpt"),
        lambda: module.on_save_checkpoint({}),
    ):
        with pytest.raises(fw.FlockwiseError, match=f"{field} '.*' has changed since"):
            operation()


def test_modified_input_file_is_accepted_as_override(scenario):
    Path("line.csv").write_text("x,y\n0,0\n9,9\n")
    assert parse_scenario("checkpoint=posts.ckpt scenario.layout=line.csv").agents == 2


def test_replay_does_not_require_input_files(scenario, cli):
    cli("simulate checkpoint=posts.ckpt out=original.npz")
    Path("line.csv").unlink()
    Path("posts.txt").unlink()
    cli("simulate checkpoint=posts.ckpt start=original.npz out=replay.npz")
    assert np.load("replay.npz")["posts"].tolist() == [[[1, 2], [3, 4]]]
    np.testing.assert_array_equal(np.load("replay.npz")["actions"], np.load("original.npz")["actions"])


def test_run_name_omits_input_file_path(scenario):
    assert "txt" not in fw.Plan(scenario, fw.Gnn()).format_run_name(["scenario.posts"])


def test_compare_rejects_seeds_trained_on_different_files(scenario):
    first = fw.load_checkpoint("posts.ckpt")
    second = replace(first, file_digests=first.file_digests | {"posts": "other"})
    with pytest.raises(fw.FlockwiseError, match="different input files"):
        fw.compare({"both": [first, second]}, scenario=first.scenario)


def test_trained_checkpoint_uses_layout_without_requiring_it(store, cli, no_plots):
    Path("line.csv").write_text("x,y\n" + "".join(f"{5 * index},0\n" for index in range(12)))
    cli(f"train {TINY_OVERRIDES} method.epochs=1 scenario.layout=line.csv out=run")
    assert parse_scenario("checkpoint=run/best.ckpt").layout == "line.csv"
    assert parse_scenario("checkpoint=run/best.ckpt scenario.agents=5").agents == 5
    with pytest.raises(fw.FlockwiseError, match=r"agents=100, but layout .* has 12 agents"):
        parse_scenario("checkpoint=run/best.ckpt scenario.layout=line.csv scenario.agents=100")
    Path("line.csv").unlink()
    assert parse_scenario("checkpoint=run/best.ckpt").layout is None
