"""Replay of a function as a CUDA graph, which launches all its kernels in one call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from flockwise.runtime.process_state import ignore_warnings

Tensors = list[Tensor]

_capture_lock = threading.Lock()


class CapturedFunction:
    """`function`, from lists of tensors to lists of tensors, captured at its first call.

    Shapes must stay the same. An argument is not copied again while it is the same list object.
    """

    def __init__(self, function: Callable[..., tuple[Tensors, ...]]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensors] = []
        self._outputs: tuple[Tensors, ...] = ()
        self._previous: tuple[Tensors, ...] = ()

    def __call__(self, *arguments: Tensors) -> tuple[Tensors, ...]:
        with torch.cuda.device(arguments[0][0].device):
            if self._graph is None:
                self._graph = self._capture_graph(arguments)
            for inputs, argument, previous in zip(self._inputs, arguments, self._previous, strict=True):
                if argument and argument is not previous:
                    torch._foreach_copy_(inputs, argument)
            self._previous = arguments
            self._graph.replay()
            return tuple([tensor.clone() for tensor in outputs] for outputs in self._outputs)

    def _capture_graph(self, arguments: tuple[Tensors, ...]) -> torch.cuda.CUDAGraph:
        self._inputs = [[tensor.clone() for tensor in argument] for argument in arguments]
        self._previous = arguments
        graph = torch.cuda.CUDAGraph()
        stream = _get_capture_stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        # `torch.cuda.graph` would also collect garbage and empty the allocator's cache, which takes longer
        # than capturing a step.
        with _capture_lock, torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._outputs = self._function(*self._inputs)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        return graph


@contextmanager
def use_warm_up_stream(device: torch.device, forbid_host_reads: bool) -> Iterator[None]:
    """Run a block on the capture stream, to initialise the libraries and kernels that a capture will use.

    A host read would invalidate the capture; `forbid_host_reads` makes it raise a `RuntimeError` here.
    """
    with _capture_lock, torch.cuda.device(device), ignore_warnings(message="Synchronization debug mode"):
        stream = _get_capture_stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        previous_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error" if forbid_host_reads else previous_mode)
        try:
            with torch.cuda.stream(stream):
                yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
            torch.cuda.current_stream().wait_stream(stream)


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device_index)
