"""The tables of `docs/navigation.md`."""

from functools import cache

import flockwise as fw
from benchmarks.evaluations import TEST_SEED, load_controller
from benchmarks.markdown import Rows
from benchmarks.navigation_scenarios import (
    ALL_SCENARIOS,
    EXTENDED_SCENARIOS,
    STANDARD_SCENARIOS,
    compute_straight_line_time,
    count_episodes,
)
from benchmarks.recipes import train_recipes

NAVIGATOR = "pretrained:navigation"
PEER_SOURCES = {f"**`{NAVIGATOR}`**": NAVIGATOR, "ORCA": "ORCA", "`direct`, with the safety filter": "direct"}
ABLATION_SCENARIOS = ("crowd", "circle", "door")


def compare_with_peers() -> Rows:
    """Return the results of the navigator, ORCA and the direct controller on `STANDARD_SCENARIOS`."""
    return [
        {"controller": label}
        | {name: _format_cell(source, name) for name in STANDARD_SCENARIOS}
        | {"agents that collided": sum(_count_collided_agents(source, name) for name in STANDARD_SCENARIOS)}
        for label, source in PEER_SOURCES.items()
    ]


def summarize_crowd_results() -> Rows:
    """Return the README's table: the success rate and travel time of `PEER_SOURCES` in the crowd scenario."""
    rows = []
    for label, source in PEER_SOURCES.items():
        metrics = _compute_metrics(source, "crowd")
        rows.append(
            {
                "controller": label,
                "agents that reach their goal without a collision": f"{metrics['success_fraction']:.2%}",
                "travel time, relative to a straight line at top speed": f"{metrics['slowdown']:.2f} ×",
            }
        )
    return rows


def measure_extended_scenarios() -> Rows:
    """Return the results of the navigator and the direct controller on `EXTENDED_SCENARIOS`."""
    return [
        {
            "scenario": name,
            f"`{NAVIGATOR}`": _format_cell(NAVIGATOR, name),
            "filtered actions": f"{_compute_metrics(NAVIGATOR, name)['guard_fraction']:.1%}",
            "`direct`": _format_cell("direct", name),
            "agents that collided": sum(
                _count_collided_agents(source, name) for source in (NAVIGATOR, "direct")
            ),
        }
        for name in EXTENDED_SCENARIOS
    ]


def measure_ablations() -> Rows:
    """Return the results of the navigator without memory, without messages and without training."""
    without_memory, without_messages = train_recipes(
        f"scenario=navigation model.{component}=false" for component in ("memory", "messages")
    )
    sources = {
        "the full policy": NAVIGATOR,
        "no memory": without_memory,
        "no messages": without_messages,
        "no training": "untrained",
    }
    return [
        {"`navigator`": label} | {name: _format_cell(source, name) for name in ABLATION_SCENARIOS}
        for label, source in sources.items()
    ]


def _create_controller(source: str, scenario_name: str) -> fw.Controller:
    """Return the controller for `source`: "ORCA", "untrained", or an argument of `load_controller`."""
    scenario = ALL_SCENARIOS[scenario_name]
    if source == "ORCA":
        from benchmarks.orca import Orca, tune_parameters  # only this controller needs pyrvo

        parameters = tune_parameters(scenario)
        print(scenario_name, parameters)
        return Orca(scenario, parameters)
    return fw.Navigator().build(scenario) if source == "untrained" else load_controller(source, scenario)


@cache
def _compute_metrics(source: str, scenario_name: str) -> dict[str, float]:
    """Return the test metrics, plus "slowdown": the arrival time divided by the straight-line time."""
    scenario = ALL_SCENARIOS[scenario_name]
    episode_count = count_episodes(scenario)
    metrics = fw.evaluate(_create_controller(source, scenario_name), episode_count, TEST_SEED).figures()
    episodes = scenario.sample(episode_count, TEST_SEED, fw.Stream.TEST)
    return metrics | {"slowdown": metrics["arrival_time"] / compute_straight_line_time(scenario, episodes)}


def _format_cell(source: str, scenario_name: str) -> str:
    metrics = _compute_metrics(source, scenario_name)
    return f"{metrics['success_fraction']:.2%}, {metrics['slowdown']:.2f}"


def _count_collided_agents(source: str, scenario_name: str) -> int:
    scenario = ALL_SCENARIOS[scenario_name]
    agent_count = count_episodes(scenario) * scenario.agents
    return round(agent_count * _compute_metrics(source, scenario_name)["collided_fraction"])
