"""Quoting of override values for Hydra."""

from typing import ClassVar

import pytest

import flockwise as fw
from flockwise.cli.composition import load_config
from flockwise.cli.overrides import quote_override


@pytest.mark.parametrize(
    "path", ["my runs/é a=b", "it's, ${HOME}", "007", r"a\b [c]", r"\${x", 'Ann\'s "x"', '"a" or "b"']
)
def test_quoted_path_is_composed_unchanged(path):
    assert load_config("report", [quote_override(f"out={path}/cost.json")])["out"] == f"{path}/cost.json"


def test_input_file_of_user_defined_scenario_is_quoted():
    class Terrain(fw.Mobile):
        name = "terrain"
        input_files: ClassVar[tuple[str, ...]] = ("layout", "elevation")
        elevation: str | None = None

    assert quote_override("scenario.elevation=a b.txt") == "scenario.elevation='a b.txt'"


def test_comma_separates_paths_only_in_sweep():
    assert quote_override("start=a.npz,null", is_sweep=True) == "start='a.npz',null"
    assert quote_override("start=a.npz,null") == "start='a.npz,null'"
