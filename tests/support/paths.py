"""Directories of the repository that tests read."""

from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
REPOSITORY_ROOT = TESTS_DIRECTORY.parent
STORED_DIRECTORY = TESTS_DIRECTORY / "regression/stored"
RELEASED_POLICIES = STORED_DIRECTORY / "pretrained-1"  # the pretrained `gated` policies of release 0.1.0
