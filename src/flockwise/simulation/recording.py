"""Rollouts that record every frame in a `Trajectory`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from flockwise.checkpoints.trajectory import BYTES_PER_AXIS, Trajectory
from flockwise.config.commands import COMPILE, DEVICE, SEED, Compile
from flockwise.controllers.base import Controller
from flockwise.runtime.limits import require_memory
from flockwise.simulation.batches import (
    choose_batch_size,
    describe_job,
    resolve_device,
    resolve_episode_numbers,
    split_into_batches,
)
from flockwise.simulation.compilation import choose_execution
from flockwise.simulation.rollout import Step
from flockwise.simulation.sampling import sample_batches
from flockwise.simulation.scan import scan_steps
from flockwise.simulation.workers import Progress, limit_threads
from flockwise.world.episodes import Episodes, Stream, concatenate_episodes


@torch.no_grad()
def simulate(
    controller: Controller,
    episodes: int | Sequence[int] | Episodes = 1,
    seed: int = SEED,
    *,
    stream: Stream = Stream.TEST,
    device: str | torch.device = DEVICE,
    compile: Compile = COMPILE,
    progress: Progress = None,
) -> Trajectory:
    """Run `controller` on episodes of its scenario, and record every step.

    Args:
        controller: A policy or a classical controller.
        episodes: An episode count, a list of episode numbers, or sampled `Episodes`.
        seed: The seed of the episodes. An episode depends only on its number, `seed` and `stream`.
        stream: The set of episodes to sample from: training, validation or test.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The controller is moved there.
        compile: `"auto"`, True or False: whether to compile the step, or replay it as a CUDA graph.
        progress: A function that receives the completed fraction, from 0 to 1.

    Returns:
        The trajectory, on the CPU. Its positions, velocities and actions are `[episodes, steps, agents, d]`.

    Raises:
        FlockwiseError: If an argument is invalid, the trajectory exceeds the available memory, or the
            controller returns a non-finite action.
    """
    scenario = controller.scenario
    device = resolve_device(device)
    controller = controller.to_device(device)
    if isinstance(episodes, Episodes):
        episode_count = batch_size = len(episodes)
        batches = iter([episodes.to(device)])
    else:
        numbers = resolve_episode_numbers(episodes)
        episode_count = len(numbers)
        batch_size = choose_batch_size(controller, episode_count, device)
        batches = sample_batches(
            split_into_batches(scenario, numbers, batch_size), seed, stream, device, compile
        )
    require_memory(
        BYTES_PER_AXIS * scenario.dimensions * episode_count * scenario.steps * scenario.agents,
        f"recording {episode_count:,} episodes × {scenario.steps:,} steps × {scenario.agents:,} agents",
        "record fewer episodes, or use evaluate, which stores no frames",
    )
    job = describe_job(scenario, episode_count, batch_size, device)
    execution = choose_execution(compile, controller, job)
    frames: dict[str, Tensor] = {}
    episode_arrays = defaultdict(list)
    cost = torch.zeros(episode_count, dtype=torch.float64)
    completed_count = 0
    with limit_threads(episode_count * scenario.agents), controller.use_eval_mode():
        for batch in batches:
            rows = slice(completed_count, completed_count + len(batch))
            for steps, _, outputs in scan_steps(controller, batch, _FrameObserver(controller), execution):
                for name, values in outputs.items():
                    if name == "cost":
                        cost[rows] += values.sum(0, dtype=torch.float64).cpu()
                        continue
                    if name not in frames:
                        frames[name] = torch.empty(
                            episode_count, scenario.steps, *values.shape[2:], dtype=values.dtype
                        )
                    frames[name][rows, steps.start : steps.stop] = values.transpose(0, 1)
                if progress:
                    progress((completed_count + len(batch) * steps.stop / scenario.steps) / episode_count)
            host_batch = batch.to("cpu")
            for name, values in {"keys": host_batch.keys, **host_batch.task}.items():
                episode_arrays[name].append(values)
            completed_count = rows.stop
    task = {name: concatenate_episodes(parts) for name, parts in episode_arrays.items()}
    keys = task.pop("keys")
    settings = {"scenario": scenario.to_spec(), "controller": controller.label}
    return Trajectory(**frames, cost=cost.float(), keys=keys, settings=settings, origin=scenario, task=task)


@dataclass(frozen=True)
class _FrameObserver:
    """Returns the arrays of one frame. All instances are equal, so a controller reuses its compiled step."""

    controller: Controller = field(compare=False)

    def __call__(self, step: Step) -> dict[str, Tensor]:
        state = step.state
        yielding = self.controller.get_yielding(step.memory)
        frame = {
            "positions": state.positions,
            "velocities": state.velocities,
            "actions": step.actions,
            "references": state.references,
            "alive": state.alive,
            "headings": state.headings,
            "yielding": None if yielding is None else yielding.reshape(state.positions.shape[:2]),
            "cost": step.cost(),
        }
        return {name: values for name, values in frame.items() if values is not None}
