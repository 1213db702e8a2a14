"""Running commands with a plug-in package that is installed only for one child process."""

import shutil
import tomllib
from pathlib import Path

from tests.support.forked_process import run_forked

SITE_DIRECTORY = "site"


def copy_package(project_directory):
    """Copy a project's modules and entry points to `SITE_DIRECTORY`, which is much faster than pip."""
    metadata = tomllib.loads((project_directory / "pyproject.toml").read_text("utf-8"))
    for package in metadata["tool"]["setuptools"]["packages"]:
        shutil.copytree(project_directory / package, Path(SITE_DIRECTORY, package))
    lines = []
    for group, entry_points in metadata["project"]["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entry_points.items())]
    (dist_info := Path(SITE_DIRECTORY, "plugin-0.dist-info")).mkdir()
    (dist_info / "entry_points.txt").write_text("\n".join(lines))


def run_with_plugins(*command_lines):
    """Run `command_lines` in one process that has `SITE_DIRECTORY` on its path, and assert success."""
    result = run_forked(f"""
import os, sys
sys.path.insert(0, os.path.abspath({SITE_DIRECTORY!r}))
import flockwise.cli.main
for command_line in {command_lines!r}:
    flockwise.cli.main.run(command_line.split())
""")
    assert result.returncode == 0, result.stderr
