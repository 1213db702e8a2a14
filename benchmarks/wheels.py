"""The table of `docs/robot.md` that compares robots with wheels and robots that need not turn."""

from functools import partial
from pathlib import Path

from benchmarks.building_runs import run_until_settled
from benchmarks.building_scenarios import load_course, load_nav2_map
from benchmarks.buildings import create_navigator
from benchmarks.markdown import Rows

COURSE_NAMES = ("office", "aisles", "corridor")
DEPOT_AGENT_COUNT = 50


def compare_dynamics(maps_directory: Path, courses_directory: Path) -> Rows:
    """Return the navigator's results with each dynamics, on the same episodes of each map.

    The time ratio is that of the summed arrival times of the agents that arrive with both dynamics.
    """
    loaders = {name: partial(load_course, courses_directory, name) for name in COURSE_NAMES}
    loaders["Nav2 `depot`"] = partial(load_nav2_map, maps_directory, "depot", DEPOT_AGENT_COUNT)
    rows = []
    for label, load_episodes in loaders.items():
        episode_set = load_episodes()
        scenario = episode_set.scenario
        holonomic, wheeled = (
            run_until_settled(create_navigator(scenario.replace(dynamics=name)), episode_set.episodes).task
            for name in ("double_integrator", "unicycle")
        )
        both_arrived = holonomic["arrived"] & wheeled["arrived"]
        time_ratio = (
            wheeled["travel_steps"][both_arrived].sum() / holonomic["travel_steps"][both_arrived].sum()
        )
        rows.append(
            {
                "map, robots": f"{label}, {scenario.agents}",
                "episodes": len(episode_set.episodes),
                "arrived": f"{wheeled['arrived'].double().mean():.1%}",
                "collided": int(wheeled["collided"].sum()),
                "arrived, holonomic": f"{holonomic['arrived'].double().mean():.1%}",
                "time, × holonomic": f"{time_ratio:.2f}",
            }
        )
    return rows
