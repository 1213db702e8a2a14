"""Several flat steps in one call, forward or with their gradient, compiled and captured as chosen."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from flockwise.ops.numba_runtime import pause_working_time
from flockwise.runtime.process_state import ignore_warnings, override_log_level
from flockwise.runtime.progress import display_status
from flockwise.simulation.compilation import Execution
from flockwise.simulation.cuda_graph import CapturedFunction, Tensors, use_warm_up_stream
from flockwise.simulation.flat_step import FlatStep

Function = Callable[..., tuple[Tensors, ...]]

WARM_UP_STEPS = 2  # the second takes a step's own outputs, as all later ones do


def trace_step(step: FlatStep, carry: Tensors, constants: Tensors, weights: Tensors) -> GraphModule:
    """Return `step` as one graph, traced on fake tensors; that raises if it reads a tensor on the host."""
    tracer = make_fx(lambda *arguments: step(*arguments), tracing_mode="fake", pre_dispatch=True)
    module = tracer(carry, constants, weights)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


class StepRunner:
    """Runs consecutive calls of `step`. With `has_gradients`, its first output is a scalar loss."""

    def __init__(
        self,
        step: FlatStep,
        execution: Execution,
        has_gradients: bool,
        example: tuple[Tensors, Tensors, Tensors],
    ) -> None:
        """Compile and warm up on `example`, which is a carry, constants and weights."""
        self.step = step
        self._execution = execution
        self._call_step: Function = step
        self._functions: dict[tuple[Any, ...], Function] = {}
        self._is_trained = [weight.requires_grad for weight in example[2]]
        carry, constants, weights = ([tensor.detach() for tensor in tensors] for tensors in example)
        with (
            pause_working_time(),
            display_status("compiling") if execution.is_compiled else nullcontext(),
            override_log_level(logging.ERROR, "torch.utils.cpp_extension"),
            ignore_warnings(module=r"torch\."),
            use_warm_up_stream(carry[0].device, not execution.is_compiled)
            if execution.is_captured
            else nullcontext(),
        ):
            if execution.is_compiled:
                with torch.set_grad_enabled(has_gradients):
                    traced = trace_step(step, carry, constants, weights)
                self._call_step = torch.compile(traced, fullgraph=True, dynamic=False)
            length = WARM_UP_STEPS if execution.is_compiled else 1
            if has_gradients:
                self._differentiate(length, carry, constants, weights, [])
            else:
                self._run_forward(length, carry, constants, weights)

    def run_forward(
        self, length: int, carry: Tensors, constants: Tensors, weights: Tensors
    ) -> tuple[Tensors, ...]:
        """Return the carry after `length` steps, and their outputs [length, ...]."""
        return self._get_step_function(self._run_forward, length)(carry, constants, weights)

    def differentiate(
        self, length: int, carry: Tensors, constants: Tensors, weights: Tensors, cotangents: Tensors
    ) -> tuple[Tensors, ...]:
        """Return the final carry, the outputs, and the loss gradients for the carry and the weights.

        `cotangents` are the gradients of later losses for the final carry. If there are none, the gradients
        for the first carry are not computed either. Both cover only the differentiable tensors.
        """
        function = self._get_step_function(self._differentiate, length, bool(cotangents))
        return function(carry, constants, weights, cotangents)

    def _get_step_function(self, method: Function, length: int, *variant: object) -> Function:
        if not self._execution.is_captured:
            return partial(method, length)
        key = method.__name__, length, *variant
        if key not in self._functions:
            self._functions[key] = CapturedFunction(partial(method, length))
        return self._functions[key]

    @torch.no_grad()
    def _run_forward(
        self, length: int, carry: Tensors, constants: Tensors, weights: Tensors
    ) -> tuple[Tensors, ...]:
        step_outputs = []
        for _ in range(length):
            carry, outputs = self._call_step(carry, constants, weights)
            step_outputs.append(outputs)
        return carry, _stack_outputs(step_outputs)

    @torch.enable_grad()
    def _differentiate(
        self, length: int, carry: Tensors, constants: Tensors, weights: Tensors, cotangents: Tensors
    ) -> tuple[Tensors, ...]:
        flags = self.step.is_differentiable
        weights = _track_gradients(weights, self._is_trained)
        carry = _track_gradients(carry, flags)
        carry_inputs = list(compress(carry, flags)) if cotangents else []
        step_outputs = []
        for _ in range(length):
            carry, outputs = self._call_step(carry, constants, weights)
            carry = _track_gradients(carry, flags)
            step_outputs.append(outputs)
        outputs = _stack_outputs(step_outputs)
        carry_outputs = list(compress(carry, flags)) if cotangents else []
        gradients = torch.autograd.grad(
            [outputs[0].sum(), *carry_outputs],
            [*carry_inputs, *compress(weights, self._is_trained)],
            [None, *cotangents],
            materialize_grads=True,
        )
        results = carry, outputs, gradients[: len(carry_inputs)], gradients[len(carry_inputs) :]
        return tuple([tensor.detach() for tensor in tensors] for tensors in results)


def _track_gradients(tensors: Tensors, flags: list[bool]) -> Tensors:
    """Return `tensors`, of which those with a flag require a gradient."""
    return [
        tensor.detach().requires_grad_() if flag and not tensor.requires_grad else tensor
        for tensor, flag in zip(tensors, flags, strict=True)
    ]


def _stack_outputs(step_outputs: list[Tensors]) -> Tensors:
    return [torch.stack(values) for values in zip(*step_outputs, strict=True)]
