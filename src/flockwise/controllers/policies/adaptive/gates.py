"""The network that tunes the adaptive agent's step: its inputs, layers and outputs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from flockwise.controllers.policies.adaptive.evidence import Evidence
from flockwise.controllers.policies.adaptive.links import Links
from flockwise.controllers.policies.adaptive.memory import LocalState
from flockwise.controllers.policy import initialized
from flockwise.ops.mlp import Dense, Perceptron
from flockwise.scenarios.task import Task

FEATURE_COUNT = 22
LOG_SCALE = 3.0
MAX_LOG_FEATURE = 2.5
TYPICAL_AGENTS = 50
TYPICAL_SAMPLE_TIME = 0.05  # s
CLOCK_HALF_STEPS = (2, 10, 50)  # each defines a clock feature that decays from 1, and is 0.5 at that step


class Gates(NamedTuple):
    """The network's outputs, before their activation. Each has a row per initial value in `INITIAL_GATES`."""

    steering_gain: Tensor
    """The fraction of the velocity error to remove in this step."""
    link_gains: Tensor
    """The consensus gain of each estimate at the next step."""
    inertias: Tensor
    """The fraction of each estimate's momentum to keep at the next step."""
    leads: Tensor
    """The number of steps by which to extrapolate each estimate's momentum."""
    shrinkage: Tensor
    """The shrinkage of an uncertain mean first velocity toward zero."""
    size_tolerance: Tensor
    """The log-odds that a component which seems somewhat smaller than the swarm has all live agents."""
    rejection: Tensor
    """The log-odds that a difference between the estimates of the expected size is a bias."""
    variance_scales: Tensor
    """The logarithm of the factor of each term in `compute_blend`."""


INITIAL_GATES = ((0.4,), (2.0, 2.0), (1.0, 0.5), (0.0, 0.0), (-1.0,), (0.0,), (-6.0,), (0.0, 0.0, 0.0, -1.0))


class GateNetwork(nn.Module):
    """A perceptron with a linear shortcut, from an agent's local measurements to its `Gates`."""

    def __init__(self, width: int, random: torch.Generator) -> None:
        super().__init__()
        biases = torch.tensor([value for values in INITIAL_GATES for value in values])
        self.perceptron = Perceptron(
            initialized(nn.Linear, FEATURE_COUNT, width, random=random, gain=2),
            initialized(nn.Linear, width, width, random=random, gain=2),
            initialized(nn.Linear, width, len(biases), random=random, gain=0.1),
        )
        self.shortcut = initialized(Dense, FEATURE_COUNT, len(biases), random=random, gain=0)
        with torch.no_grad():
            self.shortcut.bias += biases

    def forward(self, scenario: Task, evidence: Evidence, state: LocalState, links: Links) -> Gates:
        """Return the gates of each agent."""
        features = _compute_features(scenario, evidence, state, links)
        outputs = self.perceptron(features) + self.shortcut(features)
        return Gates(*outputs.split([len(values) for values in INITIAL_GATES]))


def _compute_features(scenario: Task, evidence: Evidence, state: LocalState, links: Links) -> Tensor:
    """Return [FEATURE_COUNT, agents]. All are bounded, so long episodes stay in the training distribution."""
    magnitudes = [
        evidence.variances,
        evidence.gap,
        evidence.mismatch,
        evidence.first_mean,
        evidence.velocity_error,
        evidence.relative_momenta,
        evidence.size_ratio,
        torch.full_like(state.steps, scenario.agents / TYPICAL_AGENTS),
        torch.full_like(state.steps, (scenario.sample_time / TYPICAL_SAMPLE_TIME) ** 2),
    ]
    logs = (torch.cat(magnitudes).log() / LOG_SCALE).clamp(-MAX_LOG_FEATURE, MAX_LOG_FEATURE)
    fractions = [
        2 / (2 + torch.cat([links.degrees, links.neighbor_degrees])),
        ((1 + links.degrees) / scenario.agents).clamp_max(1),
        state.delivery_ratio,
        1 / (1 + state.delay),
        state.started_late,
        evidence.started_at_rest,
        *(half_steps / (half_steps + state.steps) for half_steps in (*CLOCK_HALF_STEPS, 2 * scenario.agents)),
    ]
    return torch.cat([logs, 2 * torch.cat(fractions) - 1])
