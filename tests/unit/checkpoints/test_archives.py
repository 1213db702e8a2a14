"""Error handling that the checkpoint and trajectory readers share."""

from pathlib import Path

import pytest

import flockwise as fw
from tests.support.paths import RELEASED_POLICIES, STORED_DIRECTORY


@pytest.mark.parametrize("load_file", [fw.Trajectory.load, fw.load_checkpoint])
def test_error_names_missing_file(load_file):
    with pytest.raises(fw.FlockwiseError, match="'file' does not exist"):
        load_file("file")


@pytest.mark.parametrize(
    ("load_file", "path"),
    [
        (fw.Trajectory.load, STORED_DIRECTORY / "trajectory-1.npz"),
        (fw.load_checkpoint, RELEASED_POLICIES / "mobile.ckpt"),
    ],
)
def test_truncated_or_corrupt_file_is_rejected(load_file, path):
    content = path.read_bytes()
    middle = len(content) // 2
    overwritten = content[:middle] + b"\xff" * 300 + content[middle + 300 :]
    for invalid_content in (b"", b"x,y\n", content[:middle], overwritten):
        Path("file").write_bytes(invalid_content)
        with pytest.raises(fw.FlockwiseError, match="'file' is truncated"):
            load_file("file")
