"""The lab's GNN: delayed graph filters with tanh between them. With one layer it is a linear filter."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from flockwise.config.models import FilterSettings, GnnSettings
from flockwise.controllers.policies.graph_filter import (
    DelayedGraphFilter,
    Diffusion,
    compute_diffusion_sequence,
)
from flockwise.controllers.policy import Architecture, Policy, Stages
from flockwise.network.inbox import Inbox
from flockwise.ops.mlp import apply_perceptron
from flockwise.scenarios.features import features
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation


class Gnn(GnnSettings, Architecture):
    """A graph neural network: delayed graph filters with tanh between them.

    Args:
        widths: The number of features of each hidden layer.
        taps: The number of taps of each layer. It has one more entry than `widths`, for the output layer.
        shift: The graph shift operator: `"symmetric"` (D^-½ A D^-½), `"mean"` (D^-1 A), or `"spectral"`
            (A / λmax), which uses global information and cannot be exported.
    """

    name = "gnn"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create the policy. See `Architecture.create` for the arguments."""
        return GnnPolicy(self, scenario, inputs, random)


class Filter(FilterSettings, Architecture):
    """A single linear delayed graph filter from the inputs to the action.

    Args:
        taps: The number of filter taps, which is one more than the number of hops.
        shift: The graph shift operator: `"symmetric"` (D^-½ A D^-½), `"mean"` (D^-1 A), or `"spectral"`
            (A / λmax), which uses global information and cannot be exported.
    """

    name = "filter"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create the policy. See `Architecture.create` for the arguments."""
        return Gnn(widths=(), taps=(self.taps,), shift=self.shift).create(scenario, inputs, random)


class GnnPolicy(Policy):
    """The policy of `Gnn` and `Filter`. Its message is the concatenation of the layers' messages."""

    def __init__(
        self, settings: Gnn, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.settings = settings
        self.inputs = inputs
        self.uses_global_information = settings.shift == "spectral"
        sizes = pairwise([scenario.input_size(inputs), *settings.widths, scenario.dimensions])
        self.filters = [
            DelayedGraphFilter(*size, taps, random, tanh=depth < len(settings.widths))
            for depth, (size, taps) in enumerate(zip(sizes, settings.taps, strict=True))
        ]
        self.layers = nn.ModuleList(self.filters)
        self.message_sizes = [layer.message_size for layer in self.filters]
        self.message_size = sum(self.message_sizes)
        self.last_hop_index = max((depth for depth, taps in enumerate(settings.taps) if taps > 1), default=0)
        """The last layer that reads messages. From its diffusion sequence on, the GNN is a perceptron."""

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Apply the filters to the input features. The policy has no memory."""
        shift, sent = inbox.shift(self.settings.shift)
        signal = features(self.inputs, observation, inbox)
        parts = sent.split(self.message_sizes, 1)
        messages = []
        for layer, part in zip(self.filters[: self.last_hop_index], parts, strict=False):
            signal, message = layer(signal, shift, part)
            messages.append(message)
        sequence, message = compute_diffusion_sequence(signal, shift, parts[self.last_hop_index])
        return (
            self._apply_readout(sequence),
            memory,
            torch.cat([*messages, message], 1) if messages else message,
        )

    def stages(self) -> Stages | None:
        """Return the stages if only the first layer reads messages, and otherwise None."""
        if self.last_hop_index > 0:
            return None
        collector = Diffusion(self.scenario, self.inputs, self.settings.taps[0], self.settings.shift)
        return Stages(collector, self._apply_readout)

    def _apply_readout(self, sequence: Tensor) -> Tensor:
        return apply_perceptron(
            sequence.T, [layer.as_dense_layer() for layer in self.filters[self.last_hop_index :]]
        ).T
