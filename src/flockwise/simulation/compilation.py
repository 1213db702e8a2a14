"""The choice between eager, captured and compiled execution. It depends only on the job and the machine."""

import os
import shutil
from importlib.util import find_spec
from typing import NamedTuple

import torch

from flockwise.config.commands import Compile
from flockwise.controllers.base import Controller
from flockwise.ops.padded_search import is_dense
from flockwise.runtime.errors import FlockwiseError

IS_AUTO_ENABLED_ON_GPU = False
"""Capture, compilation and sampling workers have not yet run on a GPU, so there `auto` is eager. `make gpu`
overrides this to test and time them; the GPU thresholds below are estimates until then."""

MIN_CAPTURED_STEPS = 32  # a capture costs about ten eager steps
MAX_AUTO_DELAY = 32  # steps; each adds a buffer of messages to the traced state
# On the CPU, compiling removes only a step's fixed cost; larger batches are faster in the Numba kernels.
MAX_COMPILED_CPU_NODES = 256
MIN_COMPILED_CPU_STEPS = 25_000
# On a GPU, the time that compiling saves in a step doubles with this many nodes.
GPU_NODES_PER_FIXED_COST = 50_000
MIN_COMPILED_GPU_STEPS = 100_000
STEPS_PER_GRADIENT_STEP = 2  # the backward pass saves more than it adds to the compilation


class Execution(NamedTuple):
    """How a rollout runs. It is eager if both fields are False."""

    is_compiled: bool = False
    """Inductor compiles the traced step."""
    is_captured: bool = False
    """Steps are replayed as CUDA graphs."""


class Job(NamedTuple):
    """The size of a workload, which determines whether it amortizes compilation."""

    episode_count: int
    """The number of episodes in one batch."""
    step_count: int
    """The total number of steps of all batches that have the same settings and shapes."""
    device: torch.device
    has_gradients: bool = False
    has_user_code: bool = False
    """Whether the step calls user-defined code other than the controller and its scenario."""
    is_repeated: bool = True
    """Whether later batches have the same settings. If not, the step is not compiled."""


def choose_execution(setting: Compile, controller: Controller, job: Job) -> Execution:
    """Return how to run `job` under the `compile` setting."""
    if not (setting == "auto" or isinstance(setting, bool)):
        raise FlockwiseError(f"compile={setting!r}: must be auto, true or false")
    scenario = controller.scenario
    if not is_enabled(setting, job.device) or not controller.is_traceable or scenario.steps < 2:
        return Execution()
    is_on_gpu = job.device.type == "cuda"
    can_compile = job.is_repeated and has_compiler(job.device)
    can_capture = is_on_gpu and is_dense(job.episode_count, scenario.agents, job.device)
    if setting is True:
        return Execution(can_compile, can_capture)
    # Tracing would run a user's Python code once, and so drop its side effects.
    if job.has_user_code or not is_built_in(controller, scenario) or scenario.max_delay > MAX_AUTO_DELAY:
        return Execution()
    nodes = job.episode_count * scenario.agents
    if is_on_gpu:
        weight = (1 + nodes / GPU_NODES_PER_FIXED_COST) * (
            STEPS_PER_GRADIENT_STEP if job.has_gradients else 1
        )
        is_worth_compiling = weight * job.step_count >= MIN_COMPILED_GPU_STEPS
    else:
        is_small = nodes <= MAX_COMPILED_CPU_NODES and not job.has_gradients
        is_worth_compiling = is_small and job.step_count >= MIN_COMPILED_CPU_STEPS
    return Execution(can_compile and is_worth_compiling, can_capture and job.step_count >= MIN_CAPTURED_STEPS)


def is_enabled(setting: Compile, device: torch.device) -> bool:
    """Return whether `setting` allows anything but the eager rollout on `device`."""
    return setting is True or (setting == "auto" and (device.type == "cpu" or IS_AUTO_ENABLED_ON_GPU))


def is_built_in(*instances: object) -> bool:
    """Return whether flockwise defines the class of each of `instances`."""
    return all(type(instance).__module__.startswith("flockwise.") for instance in instances)


def has_compiler(device: torch.device) -> bool:
    """Return whether the compiler that Inductor needs for `device` is installed."""
    if device.type == "cuda":
        return find_spec("triton") is not None and shutil.which(os.environ.get("CC", "gcc")) is not None
    return shutil.which(os.environ.get("CXX", "g++")) is not None
