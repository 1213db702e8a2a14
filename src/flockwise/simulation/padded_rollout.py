"""A rollout on a padded state. It checks each chunk of steps for overflow, and repeats one that had any."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from flockwise.controllers.base import Controller
from flockwise.network.channel import Broadcast
from flockwise.ops.capacity import Capacities
from flockwise.runtime.errors import FlockwiseError
from flockwise.simulation.compilation import Execution
from flockwise.simulation.cuda_graph import Tensors
from flockwise.simulation.flat_step import FlatStep, NotTraceable, Observer, compute_signature, get_weights
from flockwise.simulation.rollout import LoopState, create_divergence_error
from flockwise.simulation.step_runner import StepRunner
from flockwise.world.episodes import Episodes
from flockwise.world.state import State

MAX_CACHED_PROGRAMS = 4  # each holds the memory of its CUDA graphs


@dataclass
class _Program:
    """The capacities and runners for one controller, scenario, observer and batch size."""

    controller: Controller
    """Referenced, so that no other object gets the ids in the cache key."""
    capacities: Capacities = field(default_factory=Capacities)
    runners: dict[Hashable, StepRunner] = field(default_factory=dict)
    """The runner for each state signature."""
    has_failed: bool = False
    """The step could not be traced, compiled or captured, so later batches do not try again."""


class _ProgramCache(threading.local):
    def __init__(self) -> None:
        self.programs: OrderedDict[Hashable, _Program] = OrderedDict()

    def get_program(self, controller: Controller, *job: Hashable) -> _Program:
        weights = get_weights(controller).values()
        identity = tuple((id(weight), weight.requires_grad) for weight in weights) or id(controller)
        scenario = controller.scenario
        key = (
            identity,
            _list_scalar_attributes(controller),
            type(scenario),
            scenario.model_dump_json(),
            *job,
        )
        program = self.programs.setdefault(key, _Program(controller))
        self.programs.move_to_end(key)
        if len(self.programs) > MAX_CACHED_PROGRAMS:
            self.programs.popitem(last=False)
        return program


_cache = _ProgramCache()


def _list_scalar_attributes(controller: Controller) -> tuple[Hashable, ...]:
    """Return the Python scalars of `controller` and its submodules, which a trace holds as constants."""
    owners = controller.modules() if isinstance(controller, torch.nn.Module) else [controller]
    return tuple(
        item for owner in owners for item in vars(owner).items() if isinstance(item[1], int | float | str)
    )


def create_padded_loop(controller: Controller, episodes: Episodes, capacities: Capacities) -> LoopState:
    """Return the padded state at step 0, with zeros for the memory and the messages in flight."""
    scenario = controller.scenario
    capacities.pop_demands()
    state = scenario.reset(episodes, capacities)
    memory = controller.create_memory(state.graph)
    broadcast = Broadcast(controller.get_messages(memory), state.graph.degrees, state.alive)
    channel = scenario.world.create_channel()
    # Distinct tensor objects: `FlatStep` merges leaves that are aliases both before and after one step.
    for _ in range(scenario.max_delay):
        channel = channel.add_broadcast(tree_map_only(Tensor, Tensor.detach, broadcast))
    state = replace(state, task={name: values.detach() for name, values in state.task.items()})
    return LoopState(state, channel.add_broadcast(broadcast), memory)


class PaddedRollout:
    """The rollout of one batch, which the caller advances by chunks of steps."""

    _runner: StepRunner
    _carry: Tensors
    _constants: Tensors
    _weights: Tensors

    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self,
        controller: Controller,
        episodes: Episodes,
        observe: Observer,
        execution: Execution,
        has_gradients: bool = False,
    ) -> None:
        """Prepare the step, unless it is cached. Raises `NotTraceable` if `execution` is impossible."""
        self.step_index = 0
        self._controller = controller
        self._observe = observe
        self._execution = execution
        self._has_gradients = has_gradients
        job = observe, execution, has_gradients, len(episodes), episodes.keys.device
        self._program = _cache.get_program(controller, *job)
        if self._program.has_failed:
            raise NotTraceable
        try:
            while True:
                loop = create_padded_loop(controller, episodes, self._program.capacities)
                if not self._grow_to_recorded_demands():
                    break
            self._load(loop)
        except FlockwiseError:
            raise
        except Exception as error:  # a user's code, the tracer and the compiler each have their own errors
            self._program.has_failed = True
            raise NotTraceable(f"{type(error).__name__}: {error}".splitlines()[0]) from error

    @property
    def state(self) -> State:
        """The state at `step_index`."""
        return self._runner.step.unflatten(self._carry, self._constants).state

    @torch.inference_mode(False)
    def run_steps(self, length: int) -> tuple[State, dict[Any, Tensor]]:
        """Run `length` steps. Return the state before them, and the observer's outputs [length, ...]."""
        while True:
            carry, (*outputs, status) = self._runner.run_forward(
                length, self._carry, self._constants, self._weights
            )
            if self._check_status(status):
                break
        state = self.state
        self._carry = carry
        self.step_index += length
        return state, dict(zip(self._runner.step.output_names, outputs, strict=True))

    def differentiate_steps(self, length: int, chunk_length: int) -> tuple[Tensor, Tensors]:
        """Advance by `length` steps. Return their summed loss, and its gradients for the trained weights.

        A `chunk_length` below `length` keeps only the carry between chunks, and computes each chunk again in
        the backward pass. That is slower, but its graphs are quicker to capture.
        """
        self._weights = self._get_weight_values()
        lengths = [min(chunk_length, length - first) for first in range(0, length, chunk_length)]
        while True:
            carry, losses, status, gradients = self._differentiate_chunks(lengths)
            if self._check_status(status):
                break
        self._carry = carry
        self.step_index += length
        return losses.sum(), gradients

    def _differentiate_chunks(self, lengths: list[int]) -> tuple[Tensors, Tensor, Tensor, Tensors]:
        runner = self._runner
        inputs = self._constants, self._weights
        carries = [self._carry]
        for length in lengths[:-1]:
            carries.append(runner.run_forward(length, carries[-1], *inputs)[0])
        cotangents = []
        if len(lengths) > 1:
            cotangents = list(map(torch.zeros_like, compress(self._carry, runner.step.is_differentiable)))
        final_carry = total_gradients = None
        outputs = []
        for length in reversed(lengths):
            carry, chunk_outputs, cotangents, gradients = runner.differentiate(
                length, carries.pop(), *inputs, cotangents
            )
            outputs.append(chunk_outputs)
            if total_gradients is None:
                final_carry, total_gradients = carry, gradients
            else:
                torch._foreach_add_(total_gradients, gradients)
        assert final_carry is not None and total_gradients is not None
        losses, status = map(torch.cat, zip(*reversed(outputs), strict=True))
        return final_carry, losses, status, total_gradients

    def _load(self, loop: LoopState) -> None:
        """Make `loop` the current state, with a runner for its shapes."""
        runners = self._program.runners
        signature = compute_signature(loop)
        if signature not in runners:
            with torch.set_grad_enabled(self._has_gradients):
                step = FlatStep(self._controller, self._observe, loop)
            example = *step.flatten(loop), list(get_weights(self._controller).values())
            runners[signature] = StepRunner(step, self._execution, self._has_gradients, example)
        self._runner = runners[signature]
        self._carry, self._constants = self._runner.step.flatten(loop)
        self._weights = self._get_weight_values()

    def _get_weight_values(self) -> Tensors:
        return [weight.detach() for weight in get_weights(self._controller).values()]

    def _check_status(self, status: Tensor) -> bool:
        """Return whether a chunk is valid, by its `status` [steps, lists + 1]; if not, prepare a repeat."""
        names = self._runner.step.capacity_names
        capacities = self._program.capacities
        rows = status.cpu()
        diverged_steps = rows[:, -1].nonzero()[:, 0].tolist()
        valid_rows = rows[: diverged_steps[0] + 1] if diverged_steps else rows
        if self._grow_capacities(dict(zip(names, valid_rows[:, :-1].amax(0).tolist(), strict=True))):
            loop = self._runner.step.unflatten(self._carry, self._constants)
            capacities.pop_demands()
            with torch.no_grad():
                self._load(loop._replace(state=self._controller.scenario.world.update_geometry(loop.state)))
            return False
        if diverged_steps:
            raise create_divergence_error(self._controller, self.step_index + diverged_steps[0])
        return True

    def _grow_to_recorded_demands(self) -> bool:
        return self._grow_capacities(
            {name: int(demand) for name, demand in self._program.capacities.pop_demands().items()}
        )

    def _grow_capacities(self, demands: dict[str, int]) -> bool:
        has_grown = self._program.capacities.grow(demands)
        if has_grown:
            self._program.runners.clear()
        return has_grown
