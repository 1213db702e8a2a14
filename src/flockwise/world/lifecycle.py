"""The agent lifecycle: staggered starts, reboots and dropouts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from flockwise.config.scenarios import WorldSettings
from flockwise.ops import random_streams
from flockwise.world.episodes import Episodes

NEVER = torch.inf


@dataclass(frozen=True)
class LifecycleSchedule:
    """The step of each agent's start, reboot and dropout, [episodes, agents]; `NEVER` if it has none."""

    start_step: Tensor
    reboot_step: Tensor
    dropout_step: Tensor

    def is_alive(self, step: int | Tensor) -> Tensor:
        """Return [episodes, agents]: whether the agent has started and not dropped out at `step`."""
        return (self.start_step <= step) & (step < self.dropout_step)

    def is_starting(self, step: int | Tensor) -> Tensor:
        """Return [episodes, agents]: whether the agent starts or reboots at `step`, with empty memory."""
        return self.is_alive(step) & ((self.start_step == step) | (self.reboot_step == step))

    def is_stopped(self, step: int | Tensor) -> Tensor:
        """Return [episodes, agents]: whether the agent has dropped out at or before `step`."""
        return self.dropout_step <= step


def sample_lifecycle(settings: WorldSettings, episodes: Episodes) -> LifecycleSchedule | None:
    """Return the schedule of `episodes`, or None if all agents are alive at every step."""
    if not (settings.stagger or settings.reboots or settings.dropouts):
        return None

    def sample_step(max_step: float, event: str) -> Tensor:
        """Return the first step at or after a time that is uniform from 0 to `max_step` steps."""
        return (
            max_step * random_streams.sample_uniform(episodes.agent_keys, f"{event} time").double()
        ).ceil()

    def sample_fault_step(fraction: float, event: str) -> Tensor:
        ranks = random_streams.sample_uniform(episodes.agent_keys, event).argsort(stable=True).argsort()
        # Stochastic rounding keeps the expected fraction exact in a small swarm.
        count = (
            fraction * settings.agents + random_streams.sample_uniform(episodes.keys, event).double()
        ).floor()
        return sample_step(settings.steps / 2, event).where(ranks < count[:, None], NEVER)

    return LifecycleSchedule(
        start_step=sample_step(settings.stagger / settings.sample_time, "start"),
        reboot_step=sample_fault_step(settings.reboots, "reboot"),
        dropout_step=sample_fault_step(settings.dropouts, "dropout"),
    )
