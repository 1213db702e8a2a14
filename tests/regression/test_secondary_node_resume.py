"""A secondary DDP node joins a stored run only if the primary node has epochs left to train."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.paths import STORED_DIRECTORY


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize(("epochs", "is_started"), [(1, False), (2, True)])
def test_secondary_node_starts_ranks_only_if_epochs_remain(
    cli, monkeypatch, format_version, epochs, is_started
):
    shutil.copytree(STORED_DIRECTORY / f"run-{format_version}", "run")  # has finished one epoch
    record_path = Path("run/run.json")
    record = json.loads(record_path.read_text())
    record["plan"]["trainer"]["nodes"] = 2
    record["plan"]["method"]["epochs"] = epochs
    record_path.write_text(json.dumps(record))
    monkeypatch.setenv("NODE_RANK", "1")
    with patch("flockwise.tracking.fitting.run_in_ranks") as run_in_ranks:
        cli("train resume=run")
    assert run_in_ranks.called == is_started
