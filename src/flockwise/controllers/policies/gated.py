"""Gated consensus: average consensus with momentum, controlled by a small recurrent network.

Agents average a few vectors, their *estimates*, over the graph. The network's inputs are norms and its
outputs are scalar *gates*, never vectors. So the policy is rotation-equivariant, and the same weights
work in any dimension.

- Link gates set the consensus weight of each neighbour. Both ends compute the same gate, so the updates
  sum to zero over a component; and an agent's weights sum to less than 1, which ensures stability.
- Inertia gates set the momentum, which speeds up convergence on chains but amplifies message loss.
- Readout gates mix the estimates into a target. The decay of the disagreement indicates the size of the
  agent's component, and so the reliability of each estimate.
"""

import torch
from torch import Tensor, nn

from flockwise.config.models import GatedSettings
from flockwise.controllers.policies.estimates import compute_change_features, create_estimates
from flockwise.controllers.policies.repulsion import Repulsion
from flockwise.controllers.policy import Architecture, Policy, initialized
from flockwise.network.inbox import Inbox
from flockwise.ops.mlp import Dense, DenseTanh, Perceptron
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.features import OFFSET_FEATURES
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation

CLOCK_RATE = 0.1  # the clock saturates at 1, so that long episodes stay in the training distribution
MAX_INERTIA = 0.95
MAX_UPDATE = 0.5  # the fraction of the recurrent state that one step may replace
# Initially the gates are nearly constant, at values for which consensus works well.
INITIAL_GAIN = 0.02
INITIAL_LINK_GAIN = 0.1
INITIAL_INERTIA_LOGIT = -0.5
LINK_LOGIT = 1.0


class Gated(GatedSettings, Architecture):
    """Average consensus with momentum, with gates computed by a small recurrent network.

    The policy is rotation-equivariant, and its weights do not depend on the number of dimensions.

    Args:
        hidden: The size of the recurrent state.
        tags: The number of learned scalars in each message.
        link_width: The width of the network that computes each link's weight.
        momentum: Whether to use momentum. False is an ablation.
        link_gates: Whether the link weights are learned. False is an ablation.
        readout_gates: Whether the mix of the estimates depends on the recurrent state. False is an ablation.
    """

    name = "gated"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create the policy. See `Architecture.create` for the arguments."""
        return GatedPolicy(self, scenario, inputs, random)


class GatedPolicy(Policy):
    """The policy of `Gated`. Its message is the estimates and a few learned scalars, the `tags`.

    Internally, agents are on the last axis.
    """

    def __init__(
        self, settings: Gated, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.settings = settings
        self.estimates = create_estimates(scenario, inputs)
        channels = self.estimates.channels
        if not channels:
            raise FlockwiseError(f"model=gated needs a vector input, but '{scenario.name}' observes none")
        hidden = settings.hidden
        self.estimate_shape = channels, scenario.dimensions
        self.message_sizes = [channels * scenario.dimensions, settings.tags]
        self.message_size = sum(self.message_sizes)
        # The last message, the momenta, the recurrent state, the clock and the last inputs.
        self.memory_sizes = [self.message_size, self.message_sizes[0], hidden, 1, self.estimates.memory_size]
        self.memory_size = sum(self.memory_sizes)

        self.inertia_gates = initialized(Dense, hidden, channels, random=random, gain=INITIAL_GAIN)
        nn.init.constant_(self.inertia_gates.bias, INITIAL_INERTIA_LOGIT)
        link_feature_count = settings.tags + 2  # and 1 / degree of both ends
        self.link_gates = Perceptron(
            initialized(nn.Linear, link_feature_count, settings.link_width, random=random),
            initialized(nn.Linear, settings.link_width, channels, random=random, gain=INITIAL_LINK_GAIN),
        )
        self.link_gates.requires_grad_(settings.link_gates)
        inbox_feature_count = settings.tags + 2  # and the delivery ratio, and 1 / degree
        input_size = hidden + 2 * channels + self.estimates.feature_count + inbox_feature_count + 1
        self.cell = initialized(DenseTanh, input_size, 2 * hidden, random=random)
        self.tags = initialized(Dense, hidden, settings.tags, random=random)
        initial_gates = torch.tensor(self.estimates.initial_gates)
        self.readout_gates = initialized(Dense, hidden, len(initial_gates), random=random, gain=INITIAL_GAIN)
        self.readout_gates.bias.data = initial_gates
        self.repulsion = None
        if not OFFSET_FEATURES.keys().isdisjoint(inputs):
            self.repulsion = Repulsion(anticipate="velocity_difference" in inputs)

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Apply one consensus step, update the recurrent state, and steer toward the gated estimates."""
        sent, momenta, hidden, clock, last_inputs = memory.T.split(self.memory_sizes)
        estimates = sent[: self.message_sizes[0]].unflatten(0, self.estimate_shape)
        first_step = (clock == 0).float()
        clock = clock + CLOCK_RATE * (1 - clock)

        consensus_updates, inbox_features = self._aggregate_messages(inbox, sent, first_step)
        momenta = self._update_momenta(momenta.unflatten(0, self.estimate_shape), consensus_updates, hidden)
        estimates, last_inputs = self.estimates.add_observation(
            observation, inbox, estimates + momenta, last_inputs, first_step
        )

        own_features = self.estimates.compute_features(observation, estimates)
        features = torch.cat(
            [
                hidden,
                compute_change_features(momenta),
                compute_change_features(consensus_updates),
                own_features,
                *inbox_features,
                clock,
            ]
        )
        update, candidate = self.cell(features).chunk(2)
        hidden = hidden.lerp(candidate, (update + 1) * (MAX_UPDATE / 2))

        gates = self.readout_gates(hidden if self.settings.readout_gates else torch.zeros_like(hidden))
        change = self.estimates.compute_velocity_change(observation, inbox, estimates, momenta, gates[1:])
        action = torch.sigmoid(gates[:1]) / self.scenario.sample_time * change
        if self.repulsion is not None:
            action = action + self.repulsion(inbox, self.scenario)

        estimates = self.estimates.apply_action(estimates, action, self.scenario)
        message = torch.cat([estimates.flatten(0, 1), self.tags(hidden)])
        memory = torch.cat([message, momenta.flatten(0, 1), hidden, clock, last_inputs])
        return action.T, memory.T, message.T

    def _aggregate_messages(
        self, inbox: Inbox, sent: Tensor, first_step: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the consensus updates [channels, d, agents], and features of the inbox.

        The features are the neighbours' mean tags, the delivery ratio and 1 / degree.
        """
        own_estimates, own_tags = inbox.own(sent, dim=-1).split(self.message_sizes)
        sender_estimates, sender_tags = inbox.messages.T.split(self.message_sizes)
        received = inbox.received.T
        inverse_degrees = 1 / inbox.degrees.T.clamp_min(1)
        own_inverse_degrees = inbox.own(inverse_degrees, dim=-1)
        sender_inverse_degrees = 1 / inbox.sender_degrees.T
        smaller = torch.minimum(own_inverse_degrees, sender_inverse_degrees)
        larger = torch.maximum(own_inverse_degrees, sender_inverse_degrees)

        logits = self.link_gates(torch.cat([own_tags + sender_tags, smaller, larger]))
        if not self.settings.link_gates:
            logits = torch.zeros_like(logits)
        weights = torch.sigmoid(logits + LINK_LOGIT) * (received * smaller)
        differences = self.estimates.convert_to_own_frame(
            inbox, (sender_estimates - own_estimates).unflatten(0, self.estimate_shape)
        )
        consensus_updates = inbox.total(weights[:, None] * differences, dim=-1)
        totals = inbox.total(torch.cat([sender_tags, received]), dim=-1)
        # At its first step an agent has no estimates to compare, and has sent none to its neighbours.
        started = 1 - first_step
        return started * consensus_updates, [started * inverse_degrees * totals, inverse_degrees]

    def _update_momenta(self, momenta: Tensor, consensus_updates: Tensor, hidden: Tensor) -> Tensor:
        """Return the next momenta [channels, d, agents]: m ← β m + (1 + β) consensus_updates."""
        max_inertia = MAX_INERTIA if self.settings.momentum else 0.0
        inertia = max_inertia * torch.sigmoid(self.inertia_gates(hidden))
        return consensus_updates.addcmul(inertia[:, None], momenta + consensus_updates)
