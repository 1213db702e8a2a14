"""Graph recurrent networks: a state Z that a delayed filter updates, and a local readout of Z and X.

The published form (Gama et al., arXiv 2012.14906) recomputes the state at each step. To retain a value
for a hundred steps, its weights would have to cancel tanh and keep a gain of exactly 1, which training
does not find. It also cannot distinguish its first inputs from later ones. The residual form retains its
state unless the weights change it, and learns its initial state.
"""

import torch
from torch import Tensor, nn

from flockwise.config.models import GrnnSettings
from flockwise.controllers.policies.graph_filter import DelayedGraphFilter
from flockwise.controllers.policy import Architecture, Policy, initialized
from flockwise.network.inbox import Inbox
from flockwise.ops.mlp import DenseTanh, Perceptron, apply_dense
from flockwise.scenarios.features import features
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation

INPUT_UNIT = 8.0  # m/s; keeps tanh near linear initially, so that the state can store a velocity
ACTION_UNIT = 24.0  # m/s²; steering needs a high gain, which small weights then reach in few updates
INITIAL_RETENTION = 0.9  # the fraction of the state that a replacing step retains
INITIAL_CONSENSUS_GAIN = 0.5  # the fraction of the disagreement that a residual step removes
INITIAL_LEAK_LOGITS = (-10.0, -4.0)  # from the first unit to the last: time constants of 20,000 to 50 steps


class Grnn(GrnnSettings, Architecture):
    """A graph recurrent neural network (Gama et al., arXiv 2012.14906).

    Args:
        update: `"residual"` corrects the state by the neighbours' disagreement. `"replace"`, the published
            form, recomputes it at each step.
        hidden: The size of the recurrent state.
        taps: The number of taps of the recurrent filter.
        width: The width of the readout's hidden layer.
        shift: The graph shift operator: `"symmetric"` (D^-½ A D^-½), `"mean"` (D^-1 A), or `"spectral"`
            (A / λmax), which uses global information and cannot be exported.
    """

    name = "grnn"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create the policy. See `Architecture.create` for the arguments."""
        policy_class = ResidualGrnnPolicy if self.update == "residual" else ReplacingGrnnPolicy
        return policy_class(self, scenario, inputs, random)


class ResidualGrnnPolicy(Policy):
    """The state Z is the sum of a persistent hidden state H and a feedthrough term of the inputs:

        G_n = H_n + tanh(B D_n)
        Z_n = G_n + W X_n
        H_(n+1) = (1 - λ) G_n + λ tanh(A [Z_n, X_n] + a), from H_0 = V X_0

    D_n has the taps of a delayed filter on the graph's Laplacian: the differences between the neighbours'
    last states and the agent's, the differences of those, and so on. For any weights, it is zero where
    agents agree or no message arrives. λ in (0, 1) is each unit's learned leak.

    The message is Z and all of D but its last tap. Inside, agents are on the last axis.
    """

    def __init__(
        self, settings: Grnn, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.settings = settings
        self.inputs = inputs
        self.uses_global_information = settings.shift == "spectral"
        hidden = settings.hidden
        self.message_size = (settings.taps - 1) * hidden
        self.memory_sizes = [hidden, self.message_size, 1]  # H, the last message, and 1 once started
        self.memory_size = sum(self.memory_sizes)

        input_size = scenario.input_size(inputs)
        self.encoder = nn.Parameter(initialized(nn.Linear, input_size, hidden, random=random).weight)
        self.start = nn.Parameter(initialized(nn.Linear, input_size, hidden, random=random).weight)
        self.pull = nn.Parameter(INITIAL_CONSENSUS_GAIN * torch.eye(hidden, self.message_size))
        self.candidate = initialized(DenseTanh, hidden + input_size, hidden, random=random)
        self.leak_logits = nn.Parameter(torch.linspace(*INITIAL_LEAK_LOGITS, hidden)[:, None])
        self.head = _build_readout(settings, scenario, inputs, random)

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Update the hidden state in `memory`, and compute the action from the state and the inputs."""
        signal = features(self.inputs, observation, inbox).T / INPUT_UNIT
        hidden_state, last_message, started = memory.T.split(self.memory_sizes)
        hidden_state = hidden_state.addmm(self.start, (1 - started) * signal)
        disagreement = last_message
        if self.message_size:
            disagreement = self._compute_disagreement(inbox, last_message, started)
            hidden_state = hidden_state + apply_dense(
                disagreement, self.pull, hidden_state.new_zeros(len(hidden_state)), tanh=True
            )
        state = hidden_state.addmm(self.encoder, signal)

        state_and_signal = torch.cat([state, signal])
        action = ACTION_UNIT * self.head(state_and_signal)
        hidden_state = hidden_state.lerp(self.candidate(state_and_signal), self.leak_logits.sigmoid())
        message = state[: self.message_size]
        if self.message_size > len(state):
            message = torch.cat([state, disagreement[: -len(state)]])
        memory = torch.cat([hidden_state, message, torch.ones_like(started)])
        return action.T, memory.T, message.T

    def _compute_disagreement(self, inbox: Inbox, local_values: Tensor, started: Tensor) -> Tensor:
        """Return Σ_j S_ij (message_j - own_i) over the received messages, [message_size, agents]."""
        # On its first step an agent has no message of its own to compare.
        weights = inbox.weights(self.settings.shift).T * inbox.own(started, dim=-1)
        weighted_sum = inbox.total(weights * inbox.messages.T, dim=-1)
        return weighted_sum.addcmul_(inbox.total(weights, dim=-1), local_values, value=-1)


class ReplacingGrnnPolicy(Policy):
    """Z_n = tanh(A(S) X_n + B(S) Z_(n-1)), with delayed filters A and B."""

    def __init__(
        self, settings: Grnn, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.settings = settings
        self.inputs = inputs
        self.memory_size = settings.hidden
        self.uses_global_information = settings.shift == "spectral"
        size = settings.hidden + scenario.input_size(inputs)
        # One filter over the concatenated state and inputs is both A and B.
        self.recurrence = DelayedGraphFilter(size, settings.hidden, settings.taps, random, tanh=True)
        self.message_size = self.recurrence.message_size
        self.head = _build_readout(settings, scenario, inputs, random)
        with torch.no_grad():  # initialize the state update to an average over the neighbours
            state_taps = self.recurrence.taps[:, : settings.hidden]
            state_taps *= 1 - INITIAL_RETENTION
            state_taps += INITIAL_RETENTION * torch.eye(settings.hidden) / settings.taps

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Recompute the state from `memory` and the inputs, and compute the action from both."""
        signal = features(self.inputs, observation, inbox).T / INPUT_UNIT
        state, message = self.recurrence(torch.cat([memory, signal.T], 1), *inbox.shift(self.settings.shift))
        action = INPUT_UNIT * self.head(torch.cat([state.T, signal]))
        return action.T, state, message


def _build_readout(
    settings: Grnn, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
) -> Perceptron:
    """Build the perceptron that maps the state and the inputs to the action."""
    size = settings.hidden + scenario.input_size(inputs)
    return Perceptron(
        initialized(nn.Linear, size, settings.width, random=random),
        initialized(nn.Linear, settings.width, scenario.dimensions, random=random),
    )
