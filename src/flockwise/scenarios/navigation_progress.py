"""Each navigating agent's progress: arrival, collisions and waiting, and the metrics that summarize them."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from flockwise.scenarios.task import Tensors
from flockwise.world.motion import squared_norm
from flockwise.world.state import State

if TYPE_CHECKING:
    from flockwise.scenarios.navigation import Navigation

WAIT_RADIUS = 2.0  # in safe distances; an agent waits as long as it stays within this of one position
STUCK_TIME = 10.0  # in multiples of the time to accelerate and leave that radius


def start_progress(scenario: "Navigation", state: State, goals: Tensor) -> Tensors:
    """Return the progress entries of `State.task` at step 0, which are `[episodes, agents, ...]` each."""
    all_false = torch.zeros_like(state.velocities[..., 0], dtype=torch.bool)
    flags = dict.fromkeys(("arrived", "hit_agent", "hit_obstacle"), all_false)
    counters = {name: all_false.float() for name in ("travel_steps", "wait_steps", "longest_wait_steps")}
    return {
        **_update_flags(scenario, state, flags, is_at_goal(scenario, state, goals)),
        **counters,
        "wait_positions": state.positions.detach().clone(),
    }


def advance_progress(scenario: "Navigation", state: State) -> Tensors:
    """Return the progress entries of `state.task`, updated with the positions of `state`."""
    task = state.task
    positions = state.positions.detach()
    at_goal = is_at_goal(scenario, state, task["goals"])
    squared_displacements = squared_norm(positions - task["wait_positions"])[..., 0]
    is_waiting = (squared_displacements < (WAIT_RADIUS * scenario.safe_distance) ** 2) & ~at_goal
    if state.alive is not None:
        is_waiting = is_waiting & state.alive
    wait_steps = (task["wait_steps"] + 1) * is_waiting
    return {
        **_update_flags(scenario, state, task, at_goal),
        "travel_steps": task["travel_steps"] + ~task["arrived"],
        "wait_steps": wait_steps,
        "longest_wait_steps": task["longest_wait_steps"].maximum(wait_steps),
        "wait_positions": task["wait_positions"].where(is_waiting[..., None], positions),
    }


def summarize_progress(scenario: "Navigation", state: State) -> Tensors:
    """Return the metrics [episodes] of the final `state`. Only the collision metrics include dropouts."""
    task = state.task
    arrived = task["arrived"]
    arrived_fraction = state.mean(arrived.double())
    steps = state.mean(task["travel_steps"].double() * arrived) / arrived_fraction
    time_unit = WAIT_RADIUS * scenario.safe_distance / scenario.max_speed + scenario.acceleration_time
    is_stuck = scenario.sample_time * task["wait_steps"] >= STUCK_TIME * time_unit
    at_goal = is_at_goal(scenario, state, task["goals"])
    return {
        "success_fraction": state.mean((arrived & ~task["collided"]).double()),
        "arrival_time": scenario.sample_time * steps,
        "arrived_fraction": arrived_fraction,
        "at_goal_fraction": state.mean(at_goal.double()),
        "under_way_fraction": state.mean((~at_goal & ~is_stuck).double()),
        "stuck_fraction": state.mean(is_stuck.double()),
        "longest_wait": scenario.sample_time * task["longest_wait_steps"].double().amax(1),
        "collided_fraction": task["collided"].double().mean(1),
        "hit_agent_fraction": task["hit_agent"].double().mean(1),
        "hit_obstacle_fraction": task["hit_obstacle"].double().mean(1),
    }


def is_at_goal(scenario: "Navigation", state: State, goals: Tensor) -> Tensor:
    """Return [episodes, agents]: whether each agent is within `arrival_distance` of `goals`."""
    return squared_norm(goals - state.positions.detach())[..., 0] <= scenario.arrival_distance**2


def _update_flags(scenario: "Navigation", state: State, flags: Tensors, at_goal: Tensor) -> Tensors:
    """Return the arrival and collision `flags` with the events of `state` added."""
    hit_agent = flags["hit_agent"] | state.has_body_within(scenario.safe_distance)
    hit_obstacle = flags["hit_obstacle"] | (state.clearances < scenario.safe_distance / 2)
    return {
        "arrived": flags["arrived"] | at_goal,
        "hit_agent": hit_agent,
        "hit_obstacle": hit_obstacle,
        "collided": hit_agent | hit_obstacle,
    }
