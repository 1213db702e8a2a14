"""Rollouts that keep only an observer's outputs, and so can run eagerly, captured or compiled."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.base import Controller
from flockwise.runtime.interruption import exit_if_interrupted
from flockwise.runtime.progress import console
from flockwise.simulation.compilation import Execution
from flockwise.simulation.flat_step import NotTraceable, Observer
from flockwise.simulation.padded_rollout import PaddedRollout
from flockwise.simulation.rollout import (
    Override,
    Step,
    advance_loop,
    continue_rollout,
    create_initial_loop,
    rollout,
)
from flockwise.world.episodes import Episodes
from flockwise.world.state import State

CAPTURED_CHUNK_STEPS = 8
MAX_CHUNK_STEPS = 256
CHUNK_AGENT_STEPS = 2**22  # at most, since an observer may keep every frame
EAGER_CHUNK_AGENT_STEPS = 2**18  # a chunk keeps its first state, which is large in a large swarm


class Chunk(NamedTuple):
    """Consecutive steps. The last step of an episode is always a chunk of its own."""

    steps: range
    state: State
    """The state at the first of `steps`."""
    outputs: Mapping[Any, Tensor]
    """The observer's outputs, [steps, ...] each."""


def scan_steps(
    controller: Controller,
    episodes: Episodes,
    observe: Observer,
    execution: Execution,
) -> Iterator[Chunk]:
    """Yield the outputs of the pure, hashable function `observe` at every step, without gradients."""
    step_count = controller.scenario.steps
    if (padded := _create_padded_rollout(controller, episodes, observe, execution, False)) is None:
        yield from _scan_eagerly(controller, episodes, observe)
        return
    max_length = max(1, CHUNK_AGENT_STEPS // episodes.positions.shape[:2].numel())
    max_length = min(max_length, CAPTURED_CHUNK_STEPS if execution.is_captured else MAX_CHUNK_STEPS)
    while (first := padded.step_index) < step_count:
        exit_if_interrupted()
        length = max(1, min(max_length, step_count - 1 - first))
        if execution.is_captured and length < max_length:  # each length is another capture
            length = 1
        yield Chunk(range(first, first + length), *padded.run_steps(length))


def _scan_eagerly(controller: Controller, episodes: Episodes, observe: Observer) -> Iterator[Chunk]:
    """Yield the chunks of an eager rollout. One reduction per chunk is faster than one per step."""
    last_index = controller.scenario.steps - 1
    max_length = min(MAX_CHUNK_STEPS, EAGER_CHUNK_AGENT_STEPS // episodes.positions.shape[:2].numel())
    rows: list[Mapping[Any, Tensor]] = []
    for index, step in enumerate(rollout(controller, episodes)):
        if not rows:
            first_state = step.state
        rows.append(observe(step))
        if len(rows) >= max_length or index >= last_index - 1:
            names = dict.fromkeys(name for row in rows for name in row)
            outputs = {name: _stack_output(rows, name) for name in names}
            yield Chunk(range(first_state.step, index + 1), first_state, outputs)
            rows = []


def _stack_output(rows: list[Mapping[Any, Tensor]], name: Any) -> Tensor:
    """Return [steps, ...]. A task may leave a cost or measure out of some steps, where it is then 0."""
    example = next(row[name] for row in rows if name in row)
    if len(rows) == 1:
        return example[None]
    return torch.stack([row[name] if name in row else torch.zeros_like(example) for row in rows])


def compute_window_losses(
    controller: Controller,
    episodes: Episodes,
    compute_step_loss: Callable[[Step], Tensor],
    window: int,
    execution: Execution,
    is_repeated: bool,
) -> Iterator[Tensor]:
    """Return an iterator over the summed loss of each window, whose gradient reaches the weights.

    A window runs only when it is requested, and so with the weights of that time. If `is_repeated`,
    later batches have the same settings, which amortizes the capture of a whole window.
    """
    observer = _LossObserver(compute_step_loss)
    padded = None
    if torch.is_grad_enabled():
        padded = _create_padded_rollout(controller, episodes, observer, execution, True)
    if padded is None:
        return EagerWindowLosses(controller, episodes, compute_step_loss, window)
    return _PaddedWindowLosses(controller, padded, window, is_repeated)


class EagerWindowLosses(Iterator[Tensor]):
    """The summed step losses of each window. Between two windows it holds only a detached `LoopState`."""

    def __init__(
        self,
        controller: Controller,
        episodes: Episodes,
        compute_step_loss: Callable[[Step], Tensor],
        window: int,
        override: Override | None = None,
    ) -> None:
        self._controller = controller
        self._compute_step_loss = compute_step_loss
        self._window = window
        self._override = override
        self._remaining_lengths = split_into_windows(controller.scenario.steps, window)
        self._step_index = 0
        self._loop = create_initial_loop(controller, episodes)

    def __next__(self) -> Tensor:
        if not self._remaining_lengths:
            raise StopIteration
        steps = range(self._step_index, self._step_index + self._remaining_lengths.pop(0))
        losses = []
        for step in continue_rollout(self._controller, self._loop, steps, self._window, self._override):
            losses.append(self._compute_step_loss(step))
        if self._remaining_lengths:
            self._step_index = steps.stop
            self._loop = advance_loop(self._controller, step).detach()
        return torch.stack(losses).sum()


class _PaddedWindowLosses(Iterator[Tensor]):
    """The summed step losses of each window. `padded` holds the state between two windows."""

    def __init__(self, controller: Controller, padded: PaddedRollout, window: int, is_repeated: bool) -> None:
        assert isinstance(controller, torch.nn.Module)
        self._trained_weights = [weight for weight in controller.parameters() if weight.requires_grad]
        self._padded = padded
        self._window = window
        self._is_repeated = is_repeated
        self._remaining_lengths = split_into_windows(controller.scenario.steps, window)

    def __next__(self) -> Tensor:
        if not self._remaining_lengths:
            raise StopIteration
        exit_if_interrupted()
        length = self._remaining_lengths.pop(0)
        # As in the eager rollout, no gradient crosses a multiple of `window`, even into a lone last step.
        lengths = [self._window, 1] if length > self._window else [length]
        return reduce(add, map(self._compute_loss, lengths))

    def _compute_loss(self, length: int) -> Tensor:
        loss, gradients = self._padded.differentiate_steps(length, length if self._is_repeated else 1)
        return _KnownGradients.apply(loss, gradients, *self._trained_weights)


def split_into_windows(step_count: int, window: int) -> list[int]:
    """Return the window lengths. A lone last step joins the window before: its action may cost nothing."""
    full_windows = max(0, (step_count - 2) // window)
    return [window] * full_windows + [step_count - window * full_windows]


@dataclass(frozen=True)
class _LossObserver:
    compute_step_loss: Callable[[Step], Tensor]

    def __call__(self, step: Step) -> dict[str, Tensor]:
        return {"loss": self.compute_step_loss(step)}


class _KnownGradients(torch.autograd.Function):
    """Connects a loss to the weights, given its gradients for them."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, loss_gradient)


def _create_padded_rollout(
    controller: Controller, episodes: Episodes, observe: Observer, execution: Execution, has_gradients: bool
) -> PaddedRollout | None:
    """Return the padded rollout for `execution`, or None if the rollout must be eager."""
    if not any(execution):
        return None
    try:
        return PaddedRollout(controller, episodes, observe, execution, has_gradients)
    except NotTraceable as error:
        if reason := str(error):
            console.print(f"{controller.label} runs eagerly, since its step cannot be traced ({reason:.200})")
        return None
