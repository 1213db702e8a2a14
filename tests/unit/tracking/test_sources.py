"""Loading checkpoints from files and from the package."""

import torch

import flockwise as fw
from flockwise.tracking.sources import PRETRAINED_DIRECTORY


def test_checkpoint_loads_when_its_training_method_is_undefined():
    content = torch.load(PRETRAINED_DIRECTORY / "mobile.ckpt")
    content["flockwise"]["method"] = {"name": "from_another_script", "alpha": 1}
    torch.save(content, "custom.ckpt")
    expected = fw.load_checkpoint("pretrained:mobile").compute_fingerprint()
    assert fw.load_checkpoint("custom.ckpt").compute_fingerprint() == expected
