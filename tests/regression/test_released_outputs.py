"""Which output files of release 0.1.0 a command may overwrite."""

import pytest

import flockwise as fw
from flockwise.runtime.files import require_replaceable
from tests.support.paths import STORED_DIRECTORY


@pytest.mark.parametrize(
    "relative_path",
    [
        "outputs-1/cost.csv",
        "outputs-1/cost.json",
        "outputs-1/agent.onnx",
        "run-1/best.ckpt",
        "run-1/last.ckpt",
        "run-1/run.json",
        "trajectory-1.npz",
    ],
)
def test_data_file_of_first_release_is_replaceable(relative_path):
    assert (STORED_DIRECTORY / relative_path).is_file()
    require_replaceable(STORED_DIRECTORY / relative_path)


@pytest.mark.parametrize("file_name", ["swarm.png", "swarm.gif"])
def test_unmarked_image_of_first_release_is_not_replaceable(file_name):
    with pytest.raises(fw.FlockwiseError, match="will not replace it"):
        require_replaceable(STORED_DIRECTORY / "outputs-1" / file_name)
