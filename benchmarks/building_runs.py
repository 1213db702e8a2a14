"""Rollouts of an `EpisodeSet` that stop early, and their metrics relative to agents that travel alone."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

import flockwise as fw
from benchmarks.building_scenarios import EpisodeSet
from flockwise.scenarios.navigation_progress import is_at_goal

type ControllerFactory = Callable[[fw.Navigation], fw.Controller]

DEADLOCK_STEPS = 500  # of waiting: 15 s for the default agents, and 50 s for `ROBOT`
LIFELONG_TIMEOUT_SECONDS = 120  # of waiting
SETTLING_SECONDS = 3


class RunMetrics(NamedTuple):
    """The result of one controller on all episodes of an `EpisodeSet`."""

    arrived_fraction: float
    at_goal_fraction: float
    """The fraction of the agents that are at their goals when the run ends."""
    time_ratio: float
    """The sum of the arrival times, divided by the sum of the times that the same agents need alone."""
    collided_count: int


@torch.inference_mode()
def run_until_settled(controller: fw.Controller, episodes: fw.Episodes) -> fw.State:
    """Return the state at the scenario's last step, or once it has been settled for `SETTLING_SECONDS`."""
    scenario = controller.scenario
    settled_step_count = 0
    with controller.use_eval_mode():
        for step in fw.rollout(controller, episodes):
            settled_step_count = settled_step_count + 1 if _is_settled(scenario, step.state) else 0
            if scenario.sample_time * settled_step_count >= SETTLING_SECONDS:
                break
    return step.state


def _is_settled(scenario: fw.Navigation, state: fw.State) -> bool:
    """Return whether each agent is at its goal or deadlocked; with `lifelong`, whether any has timed out."""
    wait_steps = state.task["wait_steps"]
    if scenario.lifelong:
        return bool(scenario.sample_time * wait_steps.max() >= LIFELONG_TIMEOUT_SECONDS)
    return bool((is_at_goal(scenario, state, state.task["goals"]) | (wait_steps >= DEADLOCK_STEPS)).all())


def run_alone(episode_set: EpisodeSet) -> fw.State:
    """Return the final state of agents that follow their routes within their limits, and avoid nothing.

    That is `direct` without the safety filter, under which the agents pass through each other.
    """
    scenario = episode_set.scenario.replace(guard=False, guard_margin=episode_set.scenario.guard_margin)
    return run_until_settled(fw.classical("direct", scenario), episode_set.episodes)


@cache
def measure_controller(episode_set: EpisodeSet, create_controller: ControllerFactory) -> RunMetrics:
    """Return the metrics on `episode_set` of the controller that `create_controller` builds."""
    scenario = episode_set.scenario
    state = run_until_settled(create_controller(scenario), episode_set.episodes)
    arrived = state.task["arrived"]
    steps = state.task["travel_steps"][arrived].double().sum()
    return RunMetrics(
        arrived.double().mean().item(),
        is_at_goal(scenario, state, state.task["goals"]).double().mean().item(),
        (steps / count_steps_alone(episode_set)[arrived].sum()).item(),
        int(state.task["collided"].sum()),
    )


@cache
def count_steps_alone(episode_set: EpisodeSet) -> Tensor:
    """Return the steps [episodes, agents] until each agent arrives in `run_alone`."""
    task = run_alone(episode_set).task
    if not task["arrived"].all():
        raise RuntimeError(f"some agents do not arrive within {episode_set.scenario.steps} steps even alone")
    return task["travel_steps"].double()


def format_metrics(metrics: RunMetrics) -> str:
    """Return the percentages that arrived and that end at their goals, and the time ratio if any arrived."""
    time_ratio = f"{metrics.time_ratio:.2f}" if metrics.arrived_fraction else "–"
    return f"{metrics.arrived_fraction:.1%}, {metrics.at_goal_fraction:.1%}, {time_ratio}"


def format_collisions(runs: Iterable[RunMetrics]) -> str:
    """Return the number of agents that collided in each of `runs`."""
    return ", ".join(str(metrics.collided_count) for metrics in runs)
