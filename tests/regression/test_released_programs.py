"""The example packages of releases 0.1.0 (`package-1`) and 0.2.0 (`package-2`) run unchanged."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import InferenceSession

import flockwise as fw
from tests.support.forked_process import shares_forkserver
from tests.support.paths import STORED_DIRECTORY
from tests.support.plugin_packages import copy_package, run_with_plugins
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES

pytestmark = shares_forkserver


def test_first_release_package_trains_evaluates_and_exports(store):
    copy_package(STORED_DIRECTORY / "package-1")
    run_with_plugins(
        f"train scenario=ring scenario.spacing=7 model=gossip method=closed_loop out=run "
        f"{TINY_LOOP_OVERRIDES}",
        "evaluate checkpoint=run/best.ckpt episodes=4 out=cost.json",
        "export checkpoint=run/best.ckpt episodes=1",
    )
    summary = json.loads(Path("cost.json").read_text())
    assert summary["cost"] == pytest.approx(store.search_finished_trainings()[0].data.metrics["test/cost"])
    assert (summary["controller"], summary["scenario"]["spacing"]) == ("gossip", 7)
    assert Path("agent.onnx").exists()
    with pytest.raises(fw.FlockwiseError, match="unknown scenario 'ring'"):  # not installed in this process
        fw.load_checkpoint("run/best.ckpt")


def test_second_release_package_trains_replays_and_exports_in_3d(store):
    copy_package(STORED_DIRECTORY / "package-2")
    run_with_plugins(
        "train scenario=formation scenario.dimensions=3 method.epochs=2 method.episodes=8 "
        "method.row_updates=150 method.batch_rows=2048 trainer.plot_every=0 out=run",
        "evaluate checkpoint=run/best.ckpt scenario.dropouts=0.2 out=cost.json",
        "export checkpoint=run/best.ckpt episodes=1",
        "simulate checkpoint=run/best.ckpt out=original.npz",
        "simulate checkpoint=run/best.ckpt start=original.npz out=replay.npz",
        f"train scenario=ring scenario.dimensions=3 model=gossip {TINY_LOOP_OVERRIDES}",
    )
    metrics = store.search_finished_trainings()[-1].data.metrics
    # The expert observes the drift, which a policy without memory cannot estimate.
    assert metrics["test/cost"] < 2 * metrics["baseline/centralized"]
    summary = json.loads(Path("cost.json").read_text())
    assert summary["cost"] == pytest.approx(summary["displacement"] + summary["effort"])
    assert summary["distance_to_place"] < 1 and "tracking" not in summary
    np.testing.assert_array_equal(np.load("replay.npz")["actions"], np.load("original.npz")["actions"])
    input_shapes = {tensor.name: tensor.shape for tensor in InferenceSession("agent.onnx").get_inputs()}
    assert input_shapes["to_place"] == input_shapes["velocity"] == [3] and "reference" not in input_shapes
