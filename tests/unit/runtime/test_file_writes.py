"""Atomic writes, and the escaping of CSV cells."""

import csv
import errno
from pathlib import Path

import pytest

import flockwise as fw
from flockwise.runtime.files import stage_file, write_csv
from flockwise.runtime.provenance import GENERATOR_MARKER


def test_failed_write_preserves_existing_file():
    Path("output").write_text(GENERATOR_MARKER)
    with (
        pytest.raises(fw.FlockwiseError, match="cannot write output: No space left"),
        stage_file("output") as temporary_path,
    ):
        temporary_path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("output", GENERATOR_MARKER)]


def test_write_csv_escapes_spreadsheet_formulas():
    write_csv("table.csv", ["name", "value"], [["=1+1", -2.5], [" @x", float("nan")], ["a,b", 1]])
    _, *rows = csv.reader(Path("table.csv").read_text().splitlines())
    assert rows == [["'=1+1", "-2.5"], ["' @x", ""], ["a,b", "1"]]
