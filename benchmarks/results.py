"""`make results`: train and evaluate the controllers, and rewrite the result tables in the docs."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import (
    DOCS_DIRECTORY,
    ROOT_DIRECTORY,
    assignment,
    buildings,
    costs,
    guard,
    navigation,
    robustness,
    wheels,
)
from benchmarks.markdown import Rows, format_table, replace_table

# The description of each option that names a directory of files which are not part of the project.
DIRECTORY_OPTIONS = {
    "maps": "the public maps: MovingAI's .map and .scen files in movingai/, and Nav2's maps in nav2/",
    "courses": "a subdirectory for each course, with map.csv, starts.csv and goals.csv",
}


class Table(NamedTuple):
    """A generated table in the docs."""

    page: str
    measure_rows: Callable[..., Rows]
    directories: tuple[str, ...] = ()
    """The `DIRECTORY_OPTIONS` whose paths are the positional arguments of `measure_rows`."""


# By the name in the table's marker.
TABLES = {
    "headline": Table("results.md", costs.compare_controllers),
    "margins": Table("results.md", costs.measure_cost_ratios),
    "random_settings": Table("results.md", robustness.measure_random_settings),
    "swarms": Table("results.md", robustness.measure_swarm_sizes),
    "conditions": Table("results.md", robustness.measure_conditions),
    "healing": Table("results.md", robustness.measure_recovery),
    "safety": Table("results.md", robustness.measure_safety),
    "architectures": Table("results.md", costs.compare_architectures),
    "ablation": Table("results.md", costs.measure_ablations),
    "flocking": Table("results.md", costs.compare_flocking_controllers),
    "peers": Table("navigation.md", navigation.compare_with_peers),
    "courses": Table("navigation.md", navigation.measure_extended_scenarios),
    "parts": Table("navigation.md", navigation.measure_ablations),
    "buildings": Table("navigation.md", buildings.measure_public_maps, ("maps",)),
    "custom_courses": Table("navigation.md", buildings.measure_courses, ("courses",)),
    "lifelong": Table("navigation.md", buildings.measure_lifelong, ("maps",)),
    "large_map": Table("navigation.md", buildings.measure_large_map, ("maps",)),
    "building_ablation": Table("navigation.md", buildings.measure_ablations, ("maps",)),
    "assignment": Table("assignment.md", assignment.measure_cases),
    "assignment_baselines": Table("assignment.md", assignment.compare_with_baselines),
    "assignment_ablation": Table("assignment.md", assignment.measure_ablations),
    "attacks": Table("guard.md", guard.measure_adversaries),
    "unicycle_attacks": Table("guard.md", guard.measure_unicycle_adversaries),
    "wheels": Table("robot.md", wheels.compare_dynamics, ("maps", "courses")),
    "noise": Table("guard.md", guard.measure_noise_margins),
    "rays": Table("guard.md", guard.measure_ray_counts),
    "in_the_lab": Table("guard.md", guard.measure_collision_scenario),
}
# The README has a summary of these tables, under the same marker.
README_TABLES = {"peers": navigation.summarize_crowd_results}


def main() -> None:
    """Measure and rewrite the tables that the command line names; by default, all whose inputs it gives."""
    for name, directories in select_tables().items():
        table = TABLES[name]
        rows = table.measure_rows(*directories)
        print(format_table(rows), flush=True)
        replace_table(DOCS_DIRECTORY / table.page, name, rows)
        if name in README_TABLES:
            replace_table(ROOT_DIRECTORY / "README.md", name, README_TABLES[name]())


def select_tables(arguments: list[str] | None = None) -> dict[str, list[Path]]:
    """Return the input directories of each table that the command line `arguments` select, by its name."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables",
        nargs="*",
        metavar="table",
        choices=TABLES,
        help=f"any of {', '.join(TABLES)} (default: all whose directories are given)",
    )
    for option, description in DIRECTORY_OPTIONS.items():
        parser.add_argument(f"--{option}", type=_parse_directory, metavar="DIRECTORY", help=description)
    options = vars(parser.parse_args(arguments))
    selected = {}
    for name in options["tables"] or TABLES:
        directories = TABLES[name].directories
        missing_options = " and ".join(f"--{option}" for option in directories if options[option] is None)
        if not missing_options:
            selected[name] = [options[option] for option in directories]
        elif options["tables"]:
            parser.error(f"table {name} requires {missing_options}")
        else:
            print(f"skipping table {name}, which requires {missing_options}")
    return selected


def _parse_directory(text: str) -> Path:
    if not (path := Path(text).expanduser()).is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is not a directory")
    return path


if __name__ == "__main__":
    main()
