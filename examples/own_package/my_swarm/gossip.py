"""A custom architecture: one linear layer on an agent's inputs and the mean of its received messages."""

import torch
from torch import Tensor, nn

import flockwise as fw


class Gossip(fw.Architecture):
    """The settings of `GossipPolicy`."""

    name = "gossip"

    floats: int = 8
    """the number of floats in a message"""

    def create(self, scenario: fw.Task, inputs: tuple[str, ...], random: torch.Generator) -> fw.Policy:
        """Return a policy for `scenario` that reads `inputs`, with weights sampled from `random`."""
        return GossipPolicy(self.floats, scenario, inputs, random)


class GossipPolicy(fw.Policy):
    """A memoryless policy whose linear layer outputs both the action and the next message."""

    def __init__(
        self, message_size: int, scenario: fw.Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.inputs = inputs
        self.message_size = message_size
        sizes = message_size + scenario.input_size(inputs), scenario.dimensions + message_size
        self.blend = fw.initialized(nn.Linear, *sizes, random=random)

    def forward(
        self, observation: fw.Observation, inbox: fw.Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the actions [agents, d], the unchanged `memory`, and the messages [agents, floats]."""
        mean_message = inbox.total(inbox.messages) / inbox.total(inbox.received).clamp_min(1)
        outputs = self.blend(torch.cat([mean_message, fw.features(self.inputs, observation, inbox)], 1))
        action, message = outputs.split([self.scenario.dimensions, self.message_size], 1)
        return action, memory, message.tanh()
