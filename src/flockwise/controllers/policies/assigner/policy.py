"""The assigner's step: merge the neighbours' reports, score the candidates, and select among them."""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.config.models import AssignerSettings
from flockwise.controllers.policies.assigner import features, selection
from flockwise.controllers.policies.assigner.features import Links
from flockwise.controllers.policies.assigner.records import TAG_COUNT, Memory, Message
from flockwise.controllers.policy import (
    RELU_GAIN,
    Architecture,
    Policy,
    create_linear_layers,
    require_scenario,
)
from flockwise.network.inbox import Inbox
from flockwise.ops.mlp import Perceptron, apply_perceptron
from flockwise.scenarios.assignment import Assignment
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation

LINK_WIDTH = 24
LINK_CHANNELS = 16
PAIR_CHANNELS = 12
SCORE_WIDTH = 16

FLOW_SCALE = 0.3
COURSE_UPDATE_RATE = 0.15  # per step


class Assigner(AssignerSettings, Architecture):
    """The architecture for `Assignment`: a recurrent graph network that attends over candidate goals.

    Each agent broadcasts its target, the most attractive vacancy that it knows of, and learned scalars, in
    `2d + 6` floats. The networks read only distances and angles, and weight the vectors that they select
    from, so one set of weights serves 2-D, 3-D and any orientation. The fields are the `model.*` settings.
    """

    name = "assigner"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Return an untrained policy.

        Args:
            scenario: An `Assignment` scenario.
            inputs: The names of the inputs, which must be those of `Assignment`.
            random: The generator of the initial weights.

        Raises:
            FlockwiseError: If `scenario` or `inputs` are not those of assignment.
        """
        return AssignerPolicy(self, require_scenario(self, scenario, inputs, Assignment), random)


class FeaturePerceptron(Perceptron):
    """A ReLU perceptron on concatenated features. Without `output_gain`, its last layer has ReLU too."""

    def __init__(self, sizes: list[int], random: torch.Generator, output_gain: float | None = None) -> None:
        super().__init__(*create_linear_layers(sizes, random, output_gain or RELU_GAIN))
        self.has_output_activation = output_gain is None

    def forward(self, *inputs: Tensor) -> Tensor:
        """Return [G, ...] for `inputs` of shape [size, ...], whose sizes sum to the first layer's."""
        columns = torch.cat(inputs).flatten(1)
        outputs = apply_perceptron(columns, self.get_layers(), self.has_output_activation, use_relu=True)
        return outputs.unflatten(1, inputs[0].shape[1:])


class LinkSummary(NamedTuple):
    """The outputs of the link network, aggregated for each agent, [size, agents] each."""

    code: Tensor
    flow: Tensor
    """A combination of the neighbours' bearings and headings, which steers the search."""
    offset_direction: Tensor
    """The direction of the agent's offset from its target. Before training, away from the neighbours."""


class AssignerPolicy(Policy):
    """The policy that `Assigner` builds."""

    scenario: Assignment
    supports_any_dimensions = True

    def __init__(self, settings: Assigner, scenario: Assignment, random: torch.Generator) -> None:
        super().__init__(scenario)
        self.settings = settings
        channels, hidden = settings.channels, settings.hidden
        self.link_output_sizes = [LINK_CHANNELS, 1, 1, 1, 1, 1]
        self.agent_output_sizes = [channels, hidden, hidden, TAG_COUNT, 1, 1, 1]
        link_sizes = [features.LINK_FEATURE_COUNT, LINK_WIDTH, sum(self.link_output_sizes)]
        agent_input_size = 2 * channels + LINK_CHANNELS + hidden + features.AGENT_FEATURE_COUNT
        agent_sizes = [agent_input_size, settings.width, sum(self.agent_output_sizes)]
        self.link_network = FeaturePerceptron(link_sizes, random, output_gain=1.0)
        self.pair_network = FeaturePerceptron([features.PAIR_FEATURE_COUNT, PAIR_CHANNELS], random)
        self.candidate_network = FeaturePerceptron(
            [PAIR_CHANNELS + 1 + features.CANDIDATE_FEATURE_COUNT, channels], random
        )
        self.agent_network = FeaturePerceptron(agent_sizes, random, output_gain=1.0)
        self.score_network = FeaturePerceptron([channels, SCORE_WIDTH, 2], random, output_gain=0.5)

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        """The number of floats in the memory, which follows the scenario's dimensions."""
        return sum(self._memory_sizes)

    @property
    def message_size(self) -> int:  # type: ignore[override]
        """The number of floats in a message, which follows the scenario's dimensions."""
        return sum(Message.get_sizes(self.scenario.dimensions))

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the action, the next memory and the message, [agents, ...] each."""
        scenario = self.scenario
        assert observation.velocity is not None
        # Gradients pass through the motion, the memory and the messages, but not back through the sensors.
        velocity = observation.velocity.T.detach() / scenario.max_speed
        goals = observation.nearest_goals.T.detach() / scenario.goal_pitch
        goals = goals.unflatten(0, (scenario.sensed_goals, scenario.dimensions)).transpose(0, 1)
        half_step = self._step_length / 2 * velocity  # a step's displacement is the mean of two velocities
        stored = memory.T if self.settings.memory else torch.zeros_like(memory.T)
        state = Memory(*stored.split(self._memory_sizes)).move_origin(half_step)

        links = self._read_links(inbox)
        state, summary = self._aggregate_links(inbox, links, state)
        candidates = torch.cat([goals, state.vacancy[:, None]], 1)
        pair_features = features.compute_pair_features(inbox, links, candidates)
        prior = features.compute_vacancy_prior(inbox, candidates, pair_features[0])
        codes = self.candidate_network(
            inbox.total(self.pair_network(*pair_features), dim=-1) / 2,
            prior,
            *features.compute_candidate_features(candidates, state, summary.flow, velocity),
        )
        agent_features = features.compute_agent_features(goals[:, 0], state, summary.flow, velocity)
        context, update_gate, hidden, tags, search_score, flow_gain, inertia = self.agent_network(
            codes[:, :-1].mean(1), codes[:, -1], summary.code, state.hidden, *agent_features
        ).split(self.agent_output_sizes)
        target_scores, priority_scores = self.score_network((codes + context[:, None]).relu()).split(1)

        waypoint = selection.compute_waypoint(summary.flow, flow_gain, state.course, inertia)
        target, desired_velocity = selection.select_target(
            scenario,
            torch.cat([candidates, waypoint[:, None]], 1),
            torch.cat([target_scores, search_score[:, None] / 2], 1),
            summary.offset_direction,
        )
        state = selection.select_vacancy(state, candidates, priority_scores + prior)
        hidden = state.hidden + update_gate.sigmoid() * (hidden.tanh() - state.hidden)
        course = state.course + COURSE_UPDATE_RATE * (velocity - state.course)
        state = state._replace(target=target, course=course, hidden=hidden).move_origin(half_step)
        message = Message(state.target, state.vacancy, state.priority, tags.tanh())
        action = scenario.compute_steering_action(observation.velocity, desired_velocity.T)
        return action, torch.cat(state).T, torch.cat(message).T

    @property
    def _memory_sizes(self) -> list[int]:
        return Memory.get_sizes(self.scenario.dimensions, self.settings.hidden)

    @property
    def _step_length(self) -> float:
        """The distance of one step at the top speed, in goal pitches."""
        return self.scenario.max_speed * self.scenario.sample_time / self.scenario.goal_pitch

    def _read_links(self, inbox: Inbox) -> Links:
        messages, received = inbox.messages.T, inbox.received.T
        if not self.settings.messages:
            messages, received = torch.zeros_like(messages), torch.zeros_like(received)
        return Links.from_message(
            Message(*messages.split(Message.get_sizes(self.scenario.dimensions))),
            offset=inbox.offsets.T.detach() / self.scenario.goal_pitch,
            received=received,
            travel=(inbox.ages.T - 0.5) * self._step_length,  # the sender subtracted half a step
        )

    def _aggregate_links(self, inbox: Inbox, links: Links, state: Memory) -> tuple[Memory, LinkSummary]:
        """Return `state` with the reported vacancies merged, and the summary of each agent's links."""
        code, preference, decay, bearing_gain, heading_gain, offset_gain = self.link_network(
            *features.compute_link_features(inbox, links, state)
        ).split(self.link_output_sizes)
        flows = bearing_gain * links.bearing + heading_gain * links.heading
        return selection.merge_vacancies(inbox, links, state, preference, decay), LinkSummary(
            code=inbox.total(code.relu(), dim=-1) / inbox.degrees.T.clamp_min(1),
            flow=FLOW_SCALE * inbox.total(flows, dim=-1),
            offset_direction=2 * inbox.total((offset_gain - 1) * links.bearing, dim=-1),
        )
