"""The end-to-end speedup of each optimization, measured by patching in a plain torch implementation."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.markdown import Row, Rows
from benchmarks.workloads import Workload
from flockwise.network import network
from flockwise.network.network import Network, _LazyMapping
from flockwise.ops import mlp, scatter
from flockwise.ops.numba_runtime import can_use_kernels
from flockwise.ops.search import compute_nearest_distances
from flockwise.scenarios import task, velocity
from flockwise.simulation import evaluation
from flockwise.simulation.workers import choose_worker_count
from flockwise.world import state, world
from flockwise.world.state import to_agents_last

DEFAULT_ROUND_COUNT = 15


class Optimization(NamedTuple):
    """An optimization, the patch that disables it, and a workload that it speeds up."""

    label: str
    workload: Workload
    target: Callable[..., Any]
    """The function or class to replace."""
    namespaces: tuple[object, ...]
    """The modules or classes in which `target` is replaced."""
    replacement: Callable[..., Any]
    thread_count: int = 1
    round_count: int = DEFAULT_ROUND_COUNT


def _create_mapping_with_offsets(factories: Mapping[str, Callable[[], Tensor]]) -> _LazyMapping:
    """Return a lazy mapping of `factories` in which "offsets" is already computed."""
    mapping = _LazyMapping(factories)
    mapping.get("offsets")
    return mapping


GNN_WORKLOAD = Workload("evaluation", "gnn", 100)
CONSENSUS_WORKLOAD = Workload("evaluation", "consensus", 100)
OPTIMIZATIONS = [
    Optimization("Numba kernel for the MLP", GNN_WORKLOAD, can_use_kernels, (mlp,), lambda _: False),
    Optimization("Numba kernels for edge sums", GNN_WORKLOAD, can_use_kernels, (scatter,), lambda _: False),
    Optimization(
        "lazy neighbour offsets", CONSENSUS_WORKLOAD, _LazyMapping, (network,), _create_mapping_with_offsets
    ),
    Optimization(
        "separation reuses the graph's search",
        GNN_WORKLOAD,
        compute_nearest_distances,
        (state,),
        lambda positions, *_: compute_nearest_distances(positions),
    ),
    Optimization(
        "agents-last memory layout",
        CONSENSUS_WORKLOAD,
        to_agents_last,
        (world, task, velocity),
        Tensor.contiguous,
    ),
    Optimization(
        "episodes sharded among processes",
        Workload("evaluation", "pretrained", 100, "navigation"),
        choose_worker_count,
        (evaluation,),
        lambda *_: 1,
        thread_count=2,
    ),
    Optimization(
        "blockwise processing of a large swarm",
        Workload("evaluation", "pretrained", 1_000_000),
        Network.split_nodes,
        (Network,),
        lambda self: [slice(0, self.graph.nodes)],
        round_count=2,
    ),
]


@contextmanager
def disable_optimization(optimization: Optimization) -> Iterator[None]:
    """Replace `optimization.target` in its namespaces. Raise `AttributeError` if one of them lacks it."""
    with ExitStack() as stack:
        for namespace in optimization.namespaces:
            stack.enter_context(
                patch.object(namespace, optimization.target.__name__, optimization.replacement)
            )
        yield


def measure_optimizations() -> Rows:
    """Return the speedup of each of `OPTIMIZATIONS`."""
    return [_measure_row(optimization) for optimization in OPTIMIZATIONS]


def _measure_row(optimization: Optimization) -> Row:
    torch.set_num_threads(optimization.thread_count)
    workload = optimization.workload
    benchmark = workload.create_benchmark()
    optimized_rates, plain_rates = [], []
    for _ in range(optimization.round_count):
        optimized_rates.append(benchmark())
        with disable_optimization(optimization):
            plain_rates.append(benchmark())
    return {
        "optimization": optimization.label,
        "workload": f"`{workload.algorithm}`, {workload.agent_count:,} agents",
        "speedup": f"{max(optimized_rates) / max(plain_rates):.2f}",
    }
