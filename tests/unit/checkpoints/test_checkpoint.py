"""Validation of checkpoint files, and building their policies in other scenarios."""

import pickle
from pathlib import Path

import pytest
import torch

import flockwise as fw
from tests.support.controllers import ARCHITECTURES, build_test_controller
from tests.support.paths import RELEASED_POLICIES


class CreatesFileWhenUnpickled:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_loading_does_not_execute_pickled_code():
    torch.save({"flockwise": CreatesFileWhenUnpickled()}, "zipped.ckpt")
    Path("plain.ckpt").write_bytes(pickle.dumps(CreatesFileWhenUnpickled()))
    for name in ("zipped.ckpt", "plain.ckpt"):
        with pytest.raises(fw.FlockwiseError, match="checkpoint"):
            fw.load_checkpoint(name)
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 5}, "newer format 5"),
        ({"model": {"name": "os:system"}}, "unknown model 'os:system'"),
        ({"model": {"name": "gated", "_target_": "os.system"}}, "unknown setting"),
        ({"model": {"name": "gated", "hidden": 3}}, "weights do not match"),
        ({"inputs": ["velocity", "gossip"]}, "inputs"),
        ({"scenario": 3}, "not a flockwise checkpoint"),
    ],
)
def test_invalid_header_is_rejected(changes, message):
    content = torch.load(RELEASED_POLICIES / "mobile.ckpt")
    torch.save(content | {"flockwise": content["flockwise"] | changes}, "invalid.ckpt")
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.load_checkpoint("invalid.ckpt")


@pytest.mark.parametrize("content", [{"weight": torch.zeros(1, 1)}, torch.zeros(3)], ids=["dict", "tensor"])
def test_torch_file_without_header_is_rejected(content):
    torch.save(content, "other.ckpt")
    with pytest.raises(fw.FlockwiseError, match="not a flockwise checkpoint"):
        fw.load_checkpoint("other.ckpt")


def test_scenario_with_incompatible_inputs_is_rejected():
    with pytest.raises(fw.FlockwiseError, match="does not fit scenario 'flocking'"):
        fw.load_policy("pretrained:static", fw.Flocking())


@pytest.mark.parametrize("name", ["filter", "gnn", "aggregation", "grnn", "gated", "adaptive", "deep gnn"])
def test_additional_inputs_have_zero_weights(name):
    static, collision = fw.Static(agents=20, steps=10), fw.Collision(agents=20, steps=10, density=0.5)
    original = build_test_controller(name, static)
    checkpoint = fw.Checkpoint(
        "test", static, ARCHITECTURES[name], None, static.inputs, original.state_dict()
    )
    extended = checkpoint.policy(collision)
    assert extended.parameter_count > original.parameter_count
    expected = fw.simulate(original.with_scenario(collision)).actions
    torch.testing.assert_close(fw.simulate(extended).actions, expected, atol=1e-4, rtol=0)
