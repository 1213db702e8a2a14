"""A duplicate key in `crazyflies.yaml` is an error only if it changes a robot."""

from pathlib import Path

import pytest

import flockwise as fw

ROBOTS = """\
robots:
  cf1: {enabled: true, initial_position: [0, 0, 0]}
  cf2:
    enabled: true
    initial_position: [3, 0, 0]
"""


def read_positions(text):
    Path("crazyflies.yaml").write_text(text)
    return fw.Navigation(layout="crazyflies.yaml").sample(1).positions[0].tolist()


@pytest.mark.parametrize(
    "suffix",
    [
        "all:\n  gain: 1\n  gain: 2\nall: {}\n",
        "    uri: a\n    uri: b\n",
        "    enabled: true\n",
        "  cf3: {enabled: false}\n  cf3: {enabled: false, uri: a}\n",
        "  cf2: {enabled: true, initial_position: [3, 0, 0]}\n",
    ],
)
def test_duplicate_yaml_key_that_changes_no_robot_is_accepted(suffix):
    assert read_positions(ROBOTS + suffix) == [[0, 0], [3, 0]]


@pytest.mark.parametrize(
    ("suffix", "key"),
    [
        ("    initial_position: [4, 0, 0]\n", "initial_position"),
        ("    enabled: false\n", "enabled"),
        ("  cf1: {enabled: true, initial_position: [6, 0, 0]}\n", "cf1"),
        ("robots:\n  cf3: {enabled: true, initial_position: [6, 0, 0]}\n", "robots"),
    ],
)
def test_duplicate_yaml_key_that_changes_a_robot_is_rejected(suffix, key):
    with pytest.raises(fw.FlockwiseError, match=f"line 6: '{key}' is given twice"):
        read_positions(ROBOTS + suffix)
