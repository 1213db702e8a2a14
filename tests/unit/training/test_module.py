"""Creating a `PolicyModule` from flockwise checkpoints of every format."""

import dataclasses
import io
from pathlib import Path

import pytest
import torch

import flockwise as fw
from flockwise.tracking.sources import PRETRAINED_DIRECTORY
from tests.support.paths import STORED_DIRECTORY
from tests.support.tiny_plans import TINY_SCENARIO

WITHOUT_METHOD = STORED_DIRECTORY / "navigator-3.ckpt"
CHECKPOINTS = sorted(
    {*PRETRAINED_DIRECTORY.glob("*.ckpt"), *STORED_DIRECTORY.rglob("*.ckpt")} - {WITHOUT_METHOD}
)


def assert_matches_checkpoint(module, checkpoint):
    assert (module.scenario, module.architecture) == (checkpoint.restore_scenario(), checkpoint.model)
    assert (module.method, module.inputs) == (checkpoint.method, checkpoint.inputs)
    torch.testing.assert_close(dict(module.policy.state_dict()), checkpoint.weights, atol=0, rtol=0)


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_load_from_checkpoint_migrates_every_format(path, monkeypatch):
    monkeypatch.chdir(path.parent)  # the paths of a checkpoint's input files are relative
    assert_matches_checkpoint(fw.PolicyModule.load_from_checkpoint(path), fw.load_checkpoint(path))


def test_load_from_checkpoint_accepts_path_and_stream():
    checkpoint = fw.load_checkpoint("pretrained:collision")
    checkpoint.save("policy.ckpt")
    for source in ("policy.ckpt", io.BytesIO(Path("policy.ckpt").read_bytes())):
        assert_matches_checkpoint(fw.PolicyModule.load_from_checkpoint(source, weights_only=True), checkpoint)


def test_checkpoint_without_method_requires_method_argument():
    with pytest.raises(fw.FlockwiseError, match="records no method"):
        fw.PolicyModule.load_from_checkpoint(WITHOUT_METHOD)
    assert_matches_checkpoint(
        fw.PolicyModule.load_from_checkpoint(WITHOUT_METHOD, method=fw.ClosedLoop()),
        dataclasses.replace(fw.load_checkpoint(WITHOUT_METHOD), method=fw.ClosedLoop()),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [({"state_dict": {}}, "not a flockwise checkpoint"), ({"path": Path()}, "contains pickled code")],
)
def test_load_from_checkpoint_rejects_other_torch_files(content, message):
    torch.save(content, "other.ckpt")
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.PolicyModule.load_from_checkpoint("other.ckpt")


def test_checkpoint_as_model_sets_initial_weights():
    checkpoint = fw.load_checkpoint("pretrained:mobile")
    module = fw.PolicyModule(fw.Collision(**TINY_SCENARIO), checkpoint, fw.ClosedLoop())
    assert torch.equal(module.policy.network.shortcut.weight, checkpoint.weights["network.shortcut.weight"])
    assert module.policy.repulsion
