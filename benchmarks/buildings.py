"""The tables of `docs/navigation.md` on navigation in buildings."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import psutil
import torch

import flockwise as fw
from benchmarks.building_runs import (
    ControllerFactory,
    format_collisions,
    format_metrics,
    measure_controller,
    run_alone,
    run_until_settled,
)
from benchmarks.building_scenarios import (
    COURSE_SETTINGS,
    ROBOT,
    EpisodeSet,
    load_course,
    load_movingai_map,
    load_nav2_map,
)
from benchmarks.markdown import Row, Rows
from benchmarks.navigation import NAVIGATOR
from benchmarks.processes import call_in_subprocess, get_peak_memory_mib

ROOM, RANDOM, MAZE, WAREHOUSE = "room-32-32-4", "random-32-32-20", "maze-32-32-2", "warehouse-10-20-10-2-1"

# The function that loads each row from the directory of public maps, by the row's label.
PUBLIC_MAPS = {
    f"`{ROOM}`, 32": partial(load_movingai_map, name=ROOM, agent_count=32, steps=2000),
    f"`{RANDOM}`, 32": partial(load_movingai_map, name=RANDOM, agent_count=32, steps=2000),
    f"`{MAZE}`, 32": partial(load_movingai_map, name=MAZE, agent_count=32, steps=4000),
    f"`{ROOM}`, 96": partial(load_movingai_map, name=ROOM, agent_count=96, steps=3000),
    f"`{MAZE}`, 64": partial(load_movingai_map, name=MAZE, agent_count=64, steps=5000),
    f"`{WAREHOUSE}`, 200": partial(load_movingai_map, name=WAREHOUSE, agent_count=200, steps=4000),
    f"`{ROOM}`, 32, 30% loss and 0.3 s latency": partial(
        load_movingai_map, name=ROOM, agent_count=32, steps=2500, link_loss=0.3, latency=0.3
    ),
    "Nav2 `depot`, 50": partial(load_nav2_map, name="depot", agent_count=50, steps=2500),
    "Nav2 `warehouse`, 50": partial(load_nav2_map, name="warehouse", agent_count=50, steps=5000),
}
ABLATION_MAPS = (f"`{ROOM}`, 32", "Nav2 `depot`, 50")

LIFELONG_AGENT_COUNT = 200
LIFELONG_STEP_COUNT = 20_000  # ten minutes
LARGE_MAP_AGENT_COUNT = 1000
LARGE_MAP_STEP_COUNT = 600  # one minute
ORCA_TUNING_SCENARIO = {"building": "rooms", "agents": 32, "steps": 600}
ORCA_TUNING_AGENT_COUNT = 96


def create_navigator(scenario: fw.Navigation, **model_changes: bool) -> fw.Controller:
    """Return the pretrained policy, with its weights unchanged and `model_changes` in its settings."""
    checkpoint = fw.load_checkpoint(NAVIGATOR)
    return replace(checkpoint, model=checkpoint.model.replace(**model_changes)).policy(scenario)


def create_orca(scenario: fw.Navigation) -> fw.Controller:
    """Return ORCA, with parameters that are tuned for the agents of `scenario` in generated buildings."""
    from benchmarks.orca import Orca, tune_parameters  # only this controller needs pyrvo

    agent_settings = {name: getattr(scenario, name) for name in ROBOT}
    tuning_scenario = fw.Navigation(**ORCA_TUNING_SCENARIO | agent_settings)
    return Orca(scenario, tune_parameters(tuning_scenario, ORCA_TUNING_AGENT_COUNT))


CONTROLLERS: dict[str, ControllerFactory] = {
    f"**`{NAVIGATOR}`**": create_navigator,
    "`direct`": partial(fw.classical, "direct"),
    "ORCA": create_orca,
}
ABLATIONS: dict[str, ControllerFactory] = {
    "the full policy": create_navigator,
    "no routes": lambda scenario: create_navigator(scenario.replace(routing=False)),
    "no messages": partial(create_navigator, messages=False),
    "no training": lambda scenario: fw.load_checkpoint(NAVIGATOR).model.build(scenario),
}


def measure_public_maps(maps_directory: Path) -> Rows:
    """Return the results of `CONTROLLERS` on `PUBLIC_MAPS`."""
    return [_measure_public_map(maps_directory, label, CONTROLLERS) for label in PUBLIC_MAPS]


def measure_courses(courses_directory: Path) -> Rows:
    """Return the results of `CONTROLLERS` on the courses of `COURSE_SETTINGS`. ORCA runs only in 2-D."""
    rows = []
    for name in COURSE_SETTINGS:
        episode_set = load_course(courses_directory, name)
        scenario = episode_set.scenario
        factories = {
            label: factory
            for label, factory in CONTROLLERS.items()
            if scenario.dimensions == 2 or factory is not create_orca
        }
        rows.append(
            {"course, agents": f"{name}, {scenario.agents}"} | _compare_controllers(episode_set, factories)
        )
    return rows


def measure_ablations(maps_directory: Path) -> Rows:
    """Return the results of the navigator without routes, without messages and without training."""
    return [_measure_public_map(maps_directory, label, ABLATIONS) for label in ABLATION_MAPS]


def measure_lifelong(maps_directory: Path) -> Rows:
    """Return the throughput and the longest wait of `CONTROLLERS` in the warehouse with `lifelong`."""
    episode_set = load_movingai_map(
        maps_directory, WAREHOUSE, LIFELONG_AGENT_COUNT, lifelong=True, steps=LIFELONG_STEP_COUNT
    )
    scenario = episode_set.scenario
    alone_throughput = _compute_throughput(scenario, run_alone(episode_set))
    rows = []
    for label, create_controller in CONTROLLERS.items():
        state = run_until_settled(create_controller(scenario), episode_set.episodes)
        throughput = _compute_throughput(scenario, state)
        rows.append(
            {
                "controller": label,
                "duration": f"{scenario.sample_time * state.step:.0f} s",
                "goals per second": f"{throughput:.2f}",
                "relative to agents alone": f"{throughput / alone_throughput:.2f}",
                "longest wait": f"{scenario.outcomes(state)['longest_wait'].max():.0f} s",
                "agents that collided": int(state.task["collided"].sum()),
            }
        )
    return rows


def measure_large_map(maps_directory: Path) -> Rows:
    """Return the start-up time and the peak memory of a new process that simulates Nav2's `warehouse`."""
    arguments = maps_directory, LARGE_MAP_AGENT_COUNT, LARGE_MAP_STEP_COUNT
    return [call_in_subprocess(f"{__name__}:{profile_large_map.__name__}", *arguments)]


@torch.inference_mode()
def profile_large_map(maps_directory: Path, agent_count: int, step_count: int) -> Row:
    """Simulate Nav2's `warehouse`, and return the times since this process started and its peak memory."""
    episode_set = load_nav2_map(maps_directory, "warehouse", agent_count, steps=step_count)
    steps = fw.rollout(create_navigator(episode_set.scenario), episode_set.episodes)
    step_times = [time.time() for _ in steps]
    return {
        "robots": f"{agent_count:,}",
        "until the first step, with imports": f"{step_times[0] - psutil.Process().create_time():.0f} s",
        "each further step": f"{1000 * (step_times[-1] - step_times[0]) / (step_count - 1):.0f} ms",
        "peak memory": f"{get_peak_memory_mib():,.0f} MiB",
    }


def _compute_throughput(scenario: fw.Navigation, state: fw.State) -> float:
    """Return the mean goals per second of an episode until `state`, which may precede its last step."""
    return scenario.outcomes(state)["throughput"].mean().item() * scenario.steps / (state.step + 1)


def _measure_public_map(maps_directory: Path, label: str, factories: Mapping[str, ControllerFactory]) -> Row:
    episode_set = _load_public_map(maps_directory, label)
    time_limit = episode_set.scenario.steps * episode_set.scenario.sample_time
    row = {"map, agents": label, "time limit": f"{time_limit:.0f} s"} | _compare_controllers(
        episode_set, factories
    )
    print(row, flush=True)  # a whole table takes many minutes
    return row


@cache
def _load_public_map(maps_directory: Path, label: str) -> EpisodeSet:
    return PUBLIC_MAPS[label](maps_directory)


def _compare_controllers(episode_set: EpisodeSet, factories: Mapping[str, ControllerFactory]) -> Row:
    """Return a cell for each of `factories`, and one with their collision counts in the same order."""
    runs = {label: measure_controller(episode_set, factory) for label, factory in factories.items()}
    cells = {label: format_metrics(metrics) for label, metrics in runs.items()}
    return cells | {"agents that collided": format_collisions(runs.values())}
