"""The closed-loop step, and the eager rollout: batched over episodes, streaming and differentiable."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from flockwise.controllers.base import Controller
from flockwise.network.channel import Broadcast, Channel
from flockwise.network.network import Network
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import exit_if_interrupted
from flockwise.scenarios.task import Task
from flockwise.world.episodes import Episodes
from flockwise.world.state import Observation, State

Override = Callable[[State, Tensor], Tensor]
"""A function of the state and the controller's output that returns the actions to apply instead."""

LARGE_BLOCK_BYTES = 30 * 2**20


class Diverged(FlockwiseError):
    """An action, loss or weight is not finite."""


class LoopState(NamedTuple):
    """The state of the closed loop: the world, the channel and the controller."""

    state: State
    channel: Channel
    memory: Any
    """The controller's memory."""

    def detach(self) -> "LoopState":
        """Return the same state without gradient history."""
        return LoopState(
            self.state.detach(), self.channel.detach(), tree_map_only(Tensor, Tensor.detach, self.memory)
        )


@dataclass(frozen=True)
class Step:
    """One step of a rollout, for a batch of episodes."""

    scenario: Task
    """The scenario that is simulated."""
    state: State
    """The true state, before `actions` are applied."""
    observation: Observation
    """The agents' sensor readings in `state`."""
    network: Network
    """The communication graph and the messages in flight."""
    output: Tensor
    """The controller's output, `[episodes * agents, d]`."""
    controls: Tensor
    """The controls of the dynamics, after the guard and the limits, `[episodes, agents, d]`."""
    memory: Any = None
    """The controller's memory after this step."""

    @cached_property
    def actions(self) -> Tensor:
        """The accelerations that `controls` give, `[episodes, agents, d]`, in m/s²."""
        return self.scenario.compute_accelerations(self.state, self.controls)

    @cached_property
    def costs(self) -> Mapping[str, Tensor]:
        """The terms of `cost` by name, `[episodes]` each."""
        return self.scenario.costs(self.state, self.actions)

    def cost(self) -> Tensor:
        """Return this step's share of each episode's cost, `[episodes]`."""
        first, *others = self.costs.values()
        return sum(others, first)


def create_divergence_error(controller: Controller, step_index: int) -> Diverged:
    """Return the error for a non-finite action of `controller` at step `step_index`."""
    return Diverged(f"{controller.label} gave an action that is not finite at step {step_index}")


def compute_step(controller: Controller, loop: LoopState, override: Override | None = None) -> Step:
    """Sense, run the controller, and apply the guard and the limits."""
    scenario = controller.scenario
    state = loop.state
    network = scenario.world.create_network(state, loop.channel)
    observation = scenario.compute_observation(state)
    output, memory = controller.act(state if controller.sees_state else observation, network, loop.memory)
    requested = override(state, output) if override else output
    if requested.shape[-1] != scenario.dimensions:
        raise FlockwiseError(
            f"{controller.label} gives actions of {requested.shape[-1]} axes in a {scenario.dimensions}-D "
            "scenario; size them by scenario.dimensions"
        )
    controls = scenario.compute_controls(state, requested.reshape(state.velocities.shape))
    return Step(scenario, state, observation, network, output, controls, memory)


def advance_loop(controller: Controller, step: Step) -> LoopState:
    """Send the messages of `step` and move the agents."""
    state = step.state
    broadcast = Broadcast(controller.get_messages(step.memory), state.graph.degrees, state.alive)
    return LoopState(
        step.scenario.advance_state(state, step.controls),
        step.network.channel.add_broadcast(broadcast),
        step.memory,
    )


def rollout(
    controller: Controller, episodes: Episodes, window: int | None = None, override: Override | None = None
) -> Iterator[Step]:
    """Run `controller` in closed loop, eagerly, and yield each step. Gradients flow through the simulator.

    Args:
        controller: A policy or a classical controller, on the device of `episodes`.
        episodes: Episodes of the controller's scenario, as `Task.sample` returns them.
        window: If given, no gradient crosses a multiple of this number of steps.
        override: A function of the state and the controller's output `[episodes * agents, d]` that returns
            the actions to apply instead. The controller still observes every step.

    Yields:
        One `Step` for each of `scenario.steps`. The rollout keeps no earlier step.

    Raises:
        FlockwiseError: If `episodes` or the actions have the wrong shape, or an action is not finite.
    """
    steps = range(controller.scenario.steps)
    # A local variable for the initial loop would keep its graph in memory for the whole rollout.
    yield from continue_rollout(
        controller, create_initial_loop(controller, episodes), steps, window, override
    )


def create_initial_loop(controller: Controller, episodes: Episodes) -> LoopState:
    """Return the eager `LoopState` of `episodes` at step 0."""
    _raise_mmap_threshold()
    scenario = controller.scenario
    return LoopState(scenario.reset(episodes), scenario.world.create_channel(), None)


def continue_rollout(
    controller: Controller, loop: LoopState, steps: range, window: int | None, override: Override | None
) -> Iterator[Step]:
    """Yield the steps of `rollout` whose indices are `steps`, given the `loop` at the first of them."""
    for step_index in steps:
        exit_if_interrupted()
        if window and step_index % window == 0:
            loop = loop.detach()
        step = compute_step(controller, loop, override)
        if not math.isfinite(step.controls.detach().sum()):
            raise create_divergence_error(controller, step_index)
        yield step
        if step_index + 1 < steps.stop:
            loop = advance_loop(controller, step)


@cache
def _raise_mmap_threshold() -> None:
    """Free one large block, so that glibc reuses smaller ones instead of mapping them at every step."""
    torch.empty(LARGE_BLOCK_BYTES, dtype=torch.uint8)
