"""The episodes in buildings on which navigation is evaluated. Their maps are not part of the project.

The directory of public maps has `movingai/NAME.map` with `movingai/NAME-random-N.scen` for N from 1, and
`nav2/NAME.yaml` with its image. The directory of courses has a subdirectory for each of `COURSE_SETTINGS`,
with `map.csv`, `starts.csv` and `goals.csv`.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

import flockwise as fw
from benchmarks.evaluations import TEST_SEED
from benchmarks.navigation_scenarios import count_episodes
from flockwise.world.episodes import concatenate_episodes

ROBOT = {"safe_distance": 0.35, "max_speed": 0.26, "max_acceleration": 1, "limit": "norm", "sample_time": 0.1}
COURSE_SETTINGS = dict.fromkeys(("office", "aisles", "corridor_pair", "corridor"), ROBOT) | {"shelf": {}}

MIN_AGENT_COUNT = 300  # per public map, over all episodes
MAP_STEP_COUNT = 5000  # by default: 150 s for the default agents, and 500 s for `ROBOT`
COURSE_DURATION = 300  # s
COURSE_EPISODE_COUNT = 15
START_JITTER = 0.03  # in safe distances


@dataclass(frozen=True, eq=False)
class EpisodeSet:
    """A scenario, and the batch of test episodes that every controller runs in it."""

    scenario: fw.Navigation
    episodes: fw.Episodes


def load_movingai_map(maps_directory: Path, name: str, agent_count: int, **settings: Any) -> EpisodeSet:
    """Return one episode for each of the first `.scen` files of a map, until `MIN_AGENT_COUNT` agents."""
    directory = maps_directory / "movingai"
    settings = {"map": directory / f"{name}.map", "agents": agent_count, "steps": MAP_STEP_COUNT} | settings
    scenarios = [
        fw.Navigation(layout=directory / f"{name}-random-{number}.scen", **settings)
        for number in range(1, math.ceil(MIN_AGENT_COUNT / agent_count) + 1)
    ]
    samples = [
        scenario.sample([number], TEST_SEED, fw.Stream.TEST).to_tensors()
        for number, scenario in enumerate(scenarios)
    ]
    tensors = {key: concatenate_episodes([sample[key] for sample in samples]) for key in samples[0]}
    return EpisodeSet(scenarios[0], fw.Episodes.from_tensors(tensors))


def load_nav2_map(maps_directory: Path, name: str, agent_count: int, **settings: Any) -> EpisodeSet:
    """Return episodes of `ROBOT` with random starts and goals, and `MIN_AGENT_COUNT` agents in all."""
    path = maps_directory / "nav2" / f"{name}.yaml"
    scenario = fw.Navigation(
        **ROBOT | {"map": path, "agents": agent_count, "steps": MAP_STEP_COUNT} | settings
    )
    return EpisodeSet(
        scenario, scenario.sample(count_episodes(scenario, MIN_AGENT_COUNT), TEST_SEED, fw.Stream.TEST)
    )


def load_course(courses_directory: Path, name: str, **settings: Any) -> EpisodeSet:
    """Return `COURSE_EPISODE_COUNT` episodes of a course. All but the first have slightly shifted starts."""
    directory = courses_directory / name
    files = {
        "map": directory / "map.csv",
        "layout": directory / "starts.csv",
        "goals": directory / "goals.csv",
    }
    scenario = fw.Navigation(**files | COURSE_SETTINGS[name] | settings)
    scenario = scenario.replace(steps=round(COURSE_DURATION / scenario.sample_time))
    episodes = scenario.sample(COURSE_EPISODE_COUNT, TEST_SEED, fw.Stream.TEST)
    limit = START_JITTER * scenario.safe_distance
    generator = torch.Generator().manual_seed(TEST_SEED)
    offsets = torch.empty_like(episodes.positions).uniform_(-limit, limit, generator=generator)
    offsets[0] = 0
    return EpisodeSet(scenario, replace(episodes, positions=episodes.positions + offsets))
