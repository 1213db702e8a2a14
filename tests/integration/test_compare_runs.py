"""`compare` on the runs of an MLflow store."""

import shutil
from contextlib import chdir
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import flockwise as fw
from flockwise.tracking.store import Store
from tests.support.tiny_plans import create_tiny_plan

pytestmark = pytest.mark.xdist_group("comparison")

RECIPE_NAME = "=1+1 <b id=injected>$x^{$"  # must be escaped in CSV files and in figures
SCENARIO_SIZE = {"agents": 12, "steps": 3}
EPISODE_COUNT = 4


def run_comparison(*sources, **options):
    return fw.compare(*sources, episodes=EPISODE_COUNT, sizes=[], **options)


def compute_rows(*sources, **options):
    return run_comparison(*sources, **options).table.set_index("name").to_dict("index")


def collect_ranked_run_ids(**options):
    return set(" ".join(run_comparison(**options).table["run_ids"]).split())


def train_run(name=None, group=None, **plan_options):
    plan_options.setdefault("scenario", fw.Mobile(**SCENARIO_SIZE))
    return fw.train(create_tiny_plan("cloning", epochs=1, **plan_options), name=name, group=group)


@pytest.fixture(scope="module")
def populated_store(tmp_path_factory, empty_database):
    """A store with a two-seed sweep and four other runs, as its directory and the runs' ids and results."""
    directory = tmp_path_factory.mktemp("runs")
    shutil.copy(empty_database, directory)
    with chdir(directory), patch("flockwise.tracking.results.create_policy_figures", return_value={}):
        static = train_run(scenario=fw.Static(**SCENARIO_SIZE))
        other_recipe = train_run("consensus", model="filter")
        duplicate = train_run("duplicate")
        with Store().start_parent_run("sweep", "seeds") as sweep:
            results = [train_run(f"{RECIPE_NAME}-s{seed}", sweep.run_id, seed=seed) for seed in range(2)]
        unfinished = Store().start_run("unfinished", {"kind": "training"})
    return SimpleNamespace(
        directory=directory,
        static_id=static.run_id,
        other_recipe_id=other_recipe.run_id,
        duplicate_id=duplicate.run_id,
        unfinished_id=unfinished.run_id,
        seed_ids=[result.run_id for result in results],
        seed_paths=[directory / result.checkpoint for result in results],
        seed_results=results,
    )


@pytest.fixture
def runs(populated_store, monkeypatch):
    """`populated_store`, with its directory as the working directory."""
    monkeypatch.chdir(populated_store.directory)
    return populated_store


def test_command_ranks_runs_of_newest_scenario_and_lists_exclusions(runs, cli, tmp_path):
    output = cli(f"compare episodes={EPISODE_COUNT} sizes=[5,20] out={tmp_path}")
    assert f"({runs.static_id}): scenario=static, not mobile" in output
    assert f"({runs.duplicate_id}): it has the same recipe and seed as {runs.seed_ids[0]}" in output
    assert f"({runs.unfinished_id}): it is RUNNING" in output

    ranking = pd.read_csv(tmp_path / "ranking.csv", index_col="name")
    row = ranking.loc[f"'{RECIPE_NAME}"]
    costs = [fw.evaluate(fw.load_policy(path), EPISODE_COUNT).cost for path in runs.seed_paths]
    seconds = [
        Store().get_run(run_id).fetch_snapshot().data.metrics["train/seconds"] for run_id in runs.seed_ids
    ]
    assert row["cost"] == pytest.approx(np.mean(costs))
    assert set(row["run_ids"].split()) == set(runs.seed_ids)
    assert row["train_seconds"] == pytest.approx(np.mean(seconds))
    assert ranking.loc["consensus", "controller"] == "filter"
    assert ranking.loc["consensus (baseline)", "controller"] == "consensus"

    sizes_by_name = pd.read_csv(tmp_path / "swarm_size.csv").groupby("name")["agents"].agg(list)
    assert sizes_by_name.to_dict() == {name: [5, 20] for name in ranking.index}
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_selection_options_filter_compared_runs(runs):
    assert collect_ranked_run_ids(sweep="latest") == set(runs.seed_ids)
    assert collect_ranked_run_ids(like=runs.static_id) == {runs.static_id}
    assert collect_ranked_run_ids(scenario=fw.Static(**SCENARIO_SIZE)) == {runs.static_id}


def test_runs_are_pooled_by_recipe_but_files_only_by_mapping(runs):
    artifact_uri = f"runs:/{runs.other_recipe_id}/checkpoints/last.ckpt"
    first_id, second_id = runs.seed_ids
    rows = compute_rows([first_id, f"runs:/{second_id}", "latest:mobile", artifact_uri, *runs.seed_paths])
    seed_counts = {name: row["seeds"] for name, row in rows.items() if row["seeds"]}
    assert seed_counts == {RECIPE_NAME: 2, artifact_uri: 1} | {str(path): 1 for path in runs.seed_paths}
    pooled_files = compute_rows({"files": runs.seed_paths})["files"]
    assert pooled_files["cost_ci95"] == pytest.approx(rows[RECIPE_NAME]["cost_ci95"])


def test_results_mlflow_runs_and_run_directories_match_run_ids(runs):
    first, second = runs.seed_results
    mlflow_run = Store().get_run(second.run_id).fetch_snapshot()
    groups = {
        "ids": runs.seed_ids,
        "objects": [first, mlflow_run],
        "directories": [first.folder, str(second.folder)],
    }
    rows = compute_rows(groups)
    assert len({(rows[name]["cost"], rows[name]["run_ids"]) for name in groups}) == 1
    for source in (first, mlflow_run):
        assert compute_rows(source)[RECIPE_NAME]["seeds"] == 1


def test_like_accepts_result_or_checkpoint_path(runs):
    first, _ = runs.seed_results
    assert compute_rows(runs.seed_results, like=first)[RECIPE_NAME]["seeds"] == 2
    for like in (first, first.checkpoint):
        assert compute_rows(like=like)[RECIPE_NAME]["seeds"] == 2


def test_training_run_of_another_program_is_excluded(runs):
    store = Store()
    foreign_id = store.client.create_run(
        store.get_or_create_experiment(), tags={"kind": "training"}
    ).info.run_id
    store.client.set_terminated(foreign_id)
    try:
        assert set(runs.seed_ids) <= collect_ranked_run_ids()
        with pytest.raises(fw.FlockwiseError, match="is not a flockwise training"):
            run_comparison([foreign_id])
    finally:
        store.client.delete_run(foreign_id)


def test_incompatible_explicit_run_raises_error(runs):
    seed_id = runs.seed_ids[0]
    cases = [
        ([seed_id, runs.static_id], {}, "scenario=static, not mobile"),
        ([seed_id], {"like": runs.static_id}, "scenario=mobile, not static"),
        ([seed_id, runs.unfinished_id], {}, "is RUNNING"),
        ([seed_id, runs.duplicate_id], {}, "the same seed"),
        ([seed_id, runs.other_recipe_id], {"sweep": "latest"}, "is not in sweep=latest"),
        ({"x": [seed_id, runs.other_recipe_id]}, {}, "recipes differ"),
        ({"x": [seed_id, runs.seed_paths[0]]}, {}, "the same run"),
    ]
    for sources, options, message in cases:
        with pytest.raises(fw.FlockwiseError, match=message):
            run_comparison(sources, **options)
