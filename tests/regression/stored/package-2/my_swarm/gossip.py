"""Each agent blends its own inputs with the mean of its neighbours' messages, and passes the result on."""

import torch
from torch import Tensor, nn

import flockwise as fw


class Gossip(fw.Architecture):
    name = "gossip"

    floats: int = 8
    """in a message"""

    def create(self, scenario: fw.Task, inputs: tuple[str, ...], random: torch.Generator) -> fw.Policy:
        return GossipPolicy(self.floats, scenario, inputs, random)


class GossipPolicy(fw.Policy):
    def __init__(
        self, floats: int, scenario: fw.Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.inputs = inputs
        self.message_size = floats
        sizes = floats + scenario.input_size(inputs), scenario.dimensions + floats
        self.blend = fw.initialized(nn.Linear, *sizes, random=random)

    def forward(
        self, observation: fw.Observation, inbox: fw.Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        heard = inbox.total(inbox.messages) / inbox.total(inbox.received).clamp_min(1)
        blended = self.blend(torch.cat([heard, fw.features(self.inputs, observation, inbox)], 1))
        action, message = blended.split([self.scenario.dimensions, self.message_size], 1)
        return action, memory, message.tanh()
