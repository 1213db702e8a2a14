"""A stack of any PyG layer, with a delay of one step per hop.

H_n0 = W X_n, and H_nk = tanh(layer_k(the neighbours' H_(n-1)(k-1), the agent's own H_n(k-1))). An agent
sends every H but the last, and reads its action from the inputs and all the layers' outputs.
"""

from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor, nn

from flockwise.config.models import ConvSettings
from flockwise.controllers.policies.conv_hop import Links
from flockwise.controllers.policies.conv_layers import build_hop, find_layer, get_layer_name
from flockwise.controllers.policy import Architecture, Policy, initialized
from flockwise.network.inbox import Inbox
from flockwise.ops.mlp import Perceptron
from flockwise.scenarios.features import features
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation

INPUT_UNIT = 16.0  # m/s; keeps tanh near linear initially, so that velocities propagate over several hops
OFFSET_UNIT = 10.0  # safe distances; about the length of a link
INITIAL_NOISE_SCALE = 0.1  # scales the random part of a matrix initialized near the identity


class Conv(ConvSettings, Architecture):
    """A stack of PyTorch Geometric layers, with a delay of one step per layer.

    Args:
        layer: A class of `torch_geometric.nn.conv` or a `MessagePassing` subclass, or its name. Only the name
            is stored. Building a policy checks numerically that the layer is a local one-hop operation.
        hops: The number of layers.
        channels: The number of features of each layer.
        width: The width of the readout's hidden layer.
        offsets: Whether to pass the neighbours' offsets as edge features, if the layer takes any.
        near_identity: Whether to initialize square weight matrices near the identity, and biases to zero.
        heads: The number of attention heads, which are averaged. None uses the layer's default.
        aggr: The message aggregation, such as `"mean"` or `"max"`. None uses the layer's default.
        options: Further constructor arguments of the layer, as plain values.
    """

    name = "conv"

    @field_validator("layer", mode="before")
    @classmethod
    def _convert_class_to_name(cls, layer: Any) -> Any:
        return get_layer_name(layer) if isinstance(layer, type) else layer

    def list_classes(self) -> list[type]:
        """Return the classes whose code defines this architecture, including the layer's class."""
        return [*super().list_classes(), find_layer(self.layer)]

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create the policy. See `Architecture.create` for the arguments."""
        return ConvPolicy(self, scenario, inputs, random)


class ConvPolicy(Policy):
    """The policy of `Conv`. Its message is the concatenation of the layers' inputs."""

    def __init__(
        self, settings: Conv, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.inputs = inputs
        input_size = scenario.input_size(inputs)
        self.encoder = initialized(nn.Linear, input_size, settings.channels, random=random)

        layer_class = find_layer(settings.layer)
        offset_size = scenario.dimensions if settings.offsets and "offsets" in scenario.beacon else 0
        feature_sizes = [settings.channels]
        hops = []
        for _ in range(settings.hops):
            hop, output_size = build_hop(layer_class, settings, feature_sizes[-1], offset_size, random)
            hops.append(hop)
            feature_sizes.append(output_size)
        self.hops = nn.ModuleList(hops)
        if settings.near_identity:
            _initialize_near_identity(self.encoder, [self.encoder.weight])
            for hop in hops:
                _initialize_near_identity(hop, [weight for weight in hop.parameters() if _is_square(weight)])
        self.reads_offsets = hops[0].reads_offsets
        self.message_sizes = feature_sizes[:-1]
        self.message_size = sum(self.message_sizes)

        self.head = Perceptron(
            initialized(nn.Linear, sum(feature_sizes[1:]) + input_size, settings.width, random=random),
            initialized(nn.Linear, settings.width, scenario.dimensions, random=random),
        )

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Apply each layer to its columns of the messages, and the readout to all layers' outputs."""
        signal = features(self.inputs, observation, inbox) / INPUT_UNIT
        links = self._build_links(inbox)
        hidden = [self.encoder(signal)]
        for hop, messages in zip(self.hops, inbox.messages.split(self.message_sizes, 1), strict=True):
            hidden.append(torch.tanh(hop(hidden[-1], messages.contiguous(), links)))
        action = self.head(INPUT_UNIT * torch.cat([*hidden[1:], signal], 1).T)
        return action.T, memory, torch.cat(hidden[:-1], 1)

    def _build_links(self, inbox: Inbox) -> Links:
        offsets = None
        if self.reads_offsets:
            offsets = inbox.offsets / (OFFSET_UNIT * self.scenario.safe_distance)
        weights = inbox.weights("symmetric")[:, 0]
        return Links(inbox.receivers, inbox.received[:, 0] > 0, weights, offsets)


def _is_square(weight: Tensor) -> bool:
    return weight.dim() == 2 and weight.shape[0] == weight.shape[1]


@torch.no_grad()
def _initialize_near_identity(module: nn.Module, matrices: list[Tensor]) -> None:
    """Make `matrices` near-identity and biases zero. Small random matrices would attenuate the inputs."""
    for matrix in matrices:
        matrix *= INITIAL_NOISE_SCALE
        matrix.diagonal().add_(len(matrices) ** -0.5)
    for name, weight in module.named_parameters():
        if name.endswith("bias"):
            weight.zero_()
