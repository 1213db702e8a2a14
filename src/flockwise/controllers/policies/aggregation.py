"""The aggregation GNN (Tolstaya et al., arXiv 1903.10527).

Each agent collects the diffusion sequence, a signal ordered by hops, and runs an ordinary network
on it: here a convolution along the hops, then two dense layers.
"""

import torch
from torch import Tensor, nn

from flockwise.config.models import AggregationSettings
from flockwise.controllers.policies.graph_filter import DelayedGraphFilter, Diffusion
from flockwise.controllers.policy import Architecture, Policy, Stages, initialized
from flockwise.network.inbox import Inbox
from flockwise.ops.mlp import Perceptron, apply_perceptron
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation

KERNEL_TAPS = 2


class Aggregation(AggregationSettings, Architecture):
    """The aggregation GNN (Tolstaya et al., arXiv 1903.10527).

    Each agent applies a convolution and two dense layers to the diffusion sequence of its inputs.

    Args:
        taps: The length of the diffusion sequence.
        channels: The number of output channels of the convolution.
        width: The width of the hidden dense layer.
        shift: The graph shift operator: `"symmetric"` (D^-½ A D^-½), `"mean"` (D^-1 A), or `"spectral"`
            (A / λmax), which uses global information and cannot be exported.
    """

    name = "aggregation"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create the policy. See `Architecture.create` for the arguments."""
        return AggregationPolicy(self, scenario, inputs, random)


class AggregationPolicy(Policy):
    """The policy of `Aggregation`. Its messages do not depend on its weights."""

    def __init__(
        self, settings: Aggregation, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.uses_global_information = settings.shift == "spectral"
        self.diffusion = Diffusion(scenario, inputs, settings.taps, settings.shift)
        self.message_size = self.diffusion.message_size
        self.input_size = scenario.input_size(inputs)
        self.kernel = DelayedGraphFilter(self.input_size, settings.channels, KERNEL_TAPS, random, tanh=True)
        position_count = settings.taps - KERNEL_TAPS + 1
        self.head = Perceptron(
            initialized(nn.Linear, position_count * settings.channels, settings.width, random=random),
            initialized(nn.Linear, settings.width, scenario.dimensions, random=random),
        )

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Extend the diffusion sequence by one step, and apply the readout to it."""
        sequence, memory, message = self.diffusion(observation, inbox, memory)
        return self._apply_readout(sequence), memory, message

    def stages(self) -> Stages:
        """Return the diffusion as the collector, and the convolutional network as the readout."""
        return Stages(self.diffusion.with_scenario(self.scenario), self._apply_readout)

    def _apply_readout(self, sequence: Tensor) -> Tensor:
        # The convolution is a dense layer with a copy of the kernel at each position in the sequence.
        kernel, bias = self.kernel.as_dense_layer()
        padding = sequence.shape[1] - kernel.shape[1]
        shifted_kernels = [
            nn.functional.pad(kernel, (offset, padding - offset))
            for offset in range(0, padding + 1, self.input_size)
        ]
        convolution = torch.cat(shifted_kernels), bias.repeat(len(shifted_kernels))
        return apply_perceptron(sequence.T, [convolution, *self.head.get_layers()]).T
