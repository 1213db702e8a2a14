"""The delayed graph filter, which advances one time step per call.

The diffusion sequence of a signal X is Y_n0 = X_n and Y_nk = S_n Y_(n-1)(k-1), for k below the number
of taps. An agent sends every term but the last, so each hop takes one step.
"""

import torch
from torch import Tensor, nn

from flockwise.config.models import ShiftKind
from flockwise.controllers.agent import Agent
from flockwise.network.inbox import Inbox, Shift
from flockwise.ops.mlp import Layer, apply_dense
from flockwise.scenarios.features import features
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation


def compute_diffusion_sequence(signal: Tensor, shift: Shift, sent: Tensor) -> tuple[Tensor, Tensor]:
    """Return the diffusion sequence Y_n [agents, taps * F] and the message of step n.

    Args:
        signal: X_n, [agents, F].
        shift: The shift operator S_n.
        sent: The earlier messages that `shift` applies to, [senders, (taps - 1) * F].
    """
    message_size = sent.shape[1]
    sequence = torch.cat([signal.T, shift(sent).T]).T if message_size else signal
    return sequence, sequence[:, :message_size]


class DelayedGraphFilter(nn.Module):
    """A graph convolution in which each hop takes one time step.

    It computes `Z_n = Σ_k Y_nk H_k + b`, where `Y_n0 = X_n` and `Y_nk = S_n Y_(n-1)(k-1)`. Call it as
    `layer(signal, *inbox.shift("mean"))`.

    Args:
        inputs: The number of input features.
        outputs: The number of output features.
        taps: The number of filter taps, which is one more than the number of hops.
        random: The generator to sample the initial taps from.
        tanh: Whether to return `tanh(Z_n)`, as a GNN's layer does.

    Attributes:
        message_size: The number of floats in the layer's message, `(taps - 1) * inputs`.
    """

    def __init__(
        self, inputs: int, outputs: int, taps: int, random: torch.Generator, tanh: bool = False
    ) -> None:
        super().__init__()
        self.tanh = tanh
        self.message_size = (taps - 1) * inputs
        bound = (taps * inputs) ** -0.5
        self.taps = nn.Parameter(torch.empty(taps, inputs, outputs).uniform_(-bound, bound, generator=random))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, signal: Tensor, shift: Shift, sent: Tensor) -> tuple[Tensor, Tensor]:
        """Advance the filter by one step.

        Args:
            signal: The input `X_n`, `[agents, inputs]`.
            shift: The shift operator `S_n`, from `Inbox.shift`.
            sent: This layer's columns of the messages from `Inbox.shift`, `[senders, message_size]`.

        Returns:
            The output `[agents, outputs]`, and the message to send, `[agents, message_size]`.
        """
        sequence, message = compute_diffusion_sequence(signal, shift, sent)
        return apply_dense(sequence.T, *self.as_dense_layer(), self.tanh).T, message

    def as_dense_layer(self) -> Layer:
        """Return the filter as a dense layer on the diffusion sequence.

        Returns:
            The weight `[outputs, taps * inputs]` and the bias `[outputs]`.
        """
        return self.taps.flatten(0, 1).T, self.bias


class Diffusion(Agent):
    """Collects the diffusion sequence of the inputs, and returns it instead of an action."""

    def __init__(self, scenario: Task, inputs: tuple[str, ...], taps: int, shift_kind: ShiftKind) -> None:
        super().__init__(scenario)
        self.inputs = inputs
        self.shift_kind = shift_kind
        self.message_size = (taps - 1) * scenario.input_size(inputs)

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the diffusion sequence [agents, taps * F], the unchanged `memory`, and the message."""
        signal = features(self.inputs, observation, inbox)
        sequence, message = compute_diffusion_sequence(signal, *inbox.shift(self.shift_kind))
        return sequence, memory, message
