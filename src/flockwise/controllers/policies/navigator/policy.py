"""The navigator's step: select a heading, and correct it for the neighbours and obstacles."""

import math

import torch
from torch import Tensor

from flockwise.config.models import NavigatorSettings
from flockwise.controllers.agent import AgentState
from flockwise.controllers.policies.navigator.detour import (
    MEMORY_SIZES,
)
from flockwise.controllers.policies.navigator.frame import build_frame, project_onto_frame
from flockwise.controllers.policies.navigator.guidance import Guidance, guide_along_route, guide_toward_goal
from flockwise.controllers.policies.navigator.right_of_way import RightOfWay
from flockwise.controllers.policy import Architecture, Policy, create_linear_layers, require_scenario
from flockwise.network.inbox import Inbox
from flockwise.network.neighborhood import Detections
from flockwise.ops.mlp import Perceptron, apply_perceptron
from flockwise.scenarios.navigation import Navigation
from flockwise.scenarios.navigation_episodes import RANGE_IN_SAFE_DISTANCES
from flockwise.scenarios.steering import MAX_DESIRED_SPEED
from flockwise.scenarios.task import Task
from flockwise.world.motion import MIN_SQUARED_DISTANCE, dot_product, squared_norm
from flockwise.world.state import Observation

MAX_DIMENSIONS = 3  # the weights have inputs and outputs for this many axes
# The numbers of scalar and vector inputs of each network.
LINK_FEATURES = 7, 4
OBSTACLE_FEATURES = 4, 2
AGENT_FEATURES = 8, 1

OBSTACLE_RANGE = 4.0  # in safe distances

MAX_APPROACH_TIME = 4.0  # safe distances at the top speed, for the closest approach
MIN_SQUARED_SPEED = 0.05  # in top speeds
MAX_ATTENTION_LOGIT = 4.0
MAX_STOPPING_LENGTH = 4.0
OUTPUT_GAIN = 0.1
PRESENCE_GAIN = 10.0


class Navigator(NavigatorSettings, Architecture):
    """The architecture for `Navigation`: a graph network that corrects the velocity toward the goal.

    Attention over the neighbours and a maximum over the obstacle points feed a readout. The inputs are in
    the agent's own frame and scaled by its size and speed, so one set of weights serves 2-D, 3-D and other
    robots. With `scenario.routing`, agents follow their routes and negotiate the right of way, in a message
    of `2d + 1` floats; without it the message has `d + 1`. The fields are the `model.*` settings.
    """

    name = "navigator"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Return an untrained policy.

        Args:
            scenario: A `Navigation` scenario.
            inputs: The names of the inputs, which must be those of `Navigation`.
            random: The generator of the initial weights.

        Raises:
            FlockwiseError: If `scenario` or `inputs` are not those of navigation.
        """
        return NavigatorPolicy(self, require_scenario(self, scenario, inputs, Navigation), random)


class DimensionAgnosticPerceptron(Perceptron):
    """A ReLU perceptron whose last inputs, the components along the third axis, are absent in 2-D."""

    def __init__(self, sizes: list[int], random: torch.Generator, last_gain: float = 1.0) -> None:
        super().__init__(*create_linear_layers(sizes, random, last_gain))

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the outputs [G, n] for `inputs` [F, n], using the first F columns of the first weight."""
        (weight, bias), *others = self.get_layers()
        return apply_perceptron(inputs, [(weight[:, : inputs.shape[0]], bias), *others], use_relu=True)


class NavigatorPolicy(Policy):
    """The policy that `Navigator` builds. Its memory is a `RightOfWay` with routes, and else a `Detour`."""

    scenario: Navigation
    supports_any_dimensions = True

    def __init__(self, settings: Navigator, scenario: Navigation, random: torch.Generator) -> None:
        super().__init__(scenario)
        self.settings = settings
        link_size, obstacle_size, agent_size = (
            scalars + MAX_DIMENSIONS * vectors
            for scalars, vectors in (LINK_FEATURES, OBSTACLE_FEATURES, AGENT_FEATURES)
        )
        channels = settings.channels
        self.link_network = DimensionAgnosticPerceptron(
            [link_size, settings.link_width, channels + 1], random
        )
        self.obstacle_network = DimensionAgnosticPerceptron(
            [obstacle_size, settings.link_width, channels], random
        )
        sizes = [2 * channels + agent_size, settings.width, settings.width, MAX_DIMENSIONS]
        self.readout = DimensionAgnosticPerceptron(sizes, random, OUTPUT_GAIN)

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        """The number of floats in the memory, which follows the scenario's `routing` and dimensions."""
        scenario = self.scenario
        return sum(RightOfWay.get_sizes(scenario.dimensions) if scenario.routing else MEMORY_SIZES)

    @property
    def message_size(self) -> int:  # type: ignore[override]
        """The number of floats in a message, which follows the scenario's `routing` and dimensions."""
        return (2 if self.scenario.routing else 1) * self.scenario.dimensions + 1

    def get_yielding(self, memory: AgentState) -> Tensor | None:
        """Return [nodes]: whether each agent gave way to another; None without `routing`."""
        if not self.scenario.routing:
            return None
        return RightOfWay.from_memory(memory.memory, self.scenario.dimensions).is_yielding[0] > 0

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the action, the next memory and the message, [agents, ...] each."""
        scenario = self.scenario
        assert observation.velocity is not None
        guide = guide_along_route if scenario.routing else guide_toward_goal
        guidance = guide(self.settings, scenario, observation, inbox, memory)
        frame = build_frame(guidance.heading)
        # Gradients reach the weights through the motion, but not back through what the network senses:
        # at high density that feedback is chaotic.
        speed = observation.velocity.T.detach() / scenario.max_speed

        neighbor_code, neighbor_weight = self._encode_neighbors(inbox, frame, guidance, speed)
        obstacle_code, obstacle_weight = self._encode_obstacles(
            observation.obstacles, frame, guidance.goal_proximity, speed
        )
        features = [
            neighbor_code,
            obstacle_code,
            neighbor_weight,
            guidance.goal_proximity,
            guidance.status,
            *self._encode_limits(guidance.heading),
        ]
        outputs = self.readout(torch.cat([*features, project_onto_frame(frame, [speed])]))
        # Without neighbours and obstacles, the action equals that of `direct`.
        presence = (PRESENCE_GAIN * (neighbor_weight + obstacle_weight)).clamp_max(1)
        if scenario.routing:
            presence = presence.where(~guidance.is_diverted, 0)
        correction = (outputs[: scenario.dimensions, None] * frame).sum(0)
        action = scenario.compute_steering_action(
            observation.velocity, (guidance.velocity + MAX_DESIRED_SPEED * presence * correction).T
        )
        # A diverted agent gives up distance on purpose, which the network must not learn to undo.
        action = action.detach().where(guidance.is_diverted.T, action)
        return action, guidance.memory.T, guidance.message.T

    def _encode_neighbors(
        self, inbox: Inbox, frame: Tensor, guidance: Guidance, speed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return [channels, agents] by attention over the neighbours, and their total weight [1, agents]."""
        scenario = self.scenario
        offsets = inbox.offsets.T.detach() / (scenario.safe_distance + scenario.guard_margin)
        relative_velocities = inbox.relative_velocities.T.detach() / scenario.max_speed
        bearings, proximity, envelope = _compute_polar_features(offsets, RANGE_IN_SAFE_DISTANCES)
        approach_time = -dot_product(offsets, relative_velocities) / (
            squared_norm(relative_velocities, 0) + MIN_SQUARED_SPEED
        )
        closest_offsets = offsets + approach_time.clamp(0.0, MAX_APPROACH_TIME) * relative_velocities
        collision_risk = 1 / (1 + squared_norm(closest_offsets, 0))
        receiver_features = inbox.own(
            torch.cat([guidance.goal_proximity[:1], dot_product(speed, frame[0])]), dim=-1
        )
        scalars = [
            proximity,
            envelope,
            collision_risk,
            dot_product(bearings, relative_velocities),
            guidance.link_statuses,
            receiver_features,
        ]
        vectors = project_onto_frame(
            inbox.own(frame, dim=-1),
            [bearings, relative_velocities, 2 * collision_risk * closest_offsets, guidance.link_intents],
        )
        logits, values = self.link_network(torch.cat([*scalars, vectors])).split([1, self.settings.channels])
        weights = envelope**2 * logits.clamp_max(MAX_ATTENTION_LOGIT).exp()
        total = inbox.total(weights, dim=-1)
        return inbox.total(weights * values, dim=-1) / (1 + total), total / (1 + total)

    def _encode_obstacles(
        self, obstacles: Detections, frame: Tensor, goal_proximity: Tensor, speed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return [channels, agents] and a weight [1, agents] by a maximum, so that a wall counts once."""
        offsets = obstacles.offsets.T.detach() / (
            self.scenario.safe_distance + 2 * self.scenario.guard_margin
        )
        bearings, proximity, envelope = _compute_polar_features(2 * offsets, 2 * OBSTACLE_RANGE)
        vectors = project_onto_frame(obstacles.own(frame, dim=-1), [bearings, obstacles.own(speed, dim=-1)])
        values = self.obstacle_network(
            torch.cat([proximity, envelope, obstacles.own(goal_proximity, dim=-1), vectors])
        )
        return obstacles.largest(envelope * values, dim=-1), obstacles.largest(envelope**2, dim=-1)

    def _encode_limits(self, heading: Tensor) -> list[Tensor]:
        """Return [1, agents] each: the stopping and step lengths, and the heading under a per-axis limit."""
        scenario = self.scenario
        per_second = scenario.max_speed / scenario.safe_distance
        stopping = min(MAX_STOPPING_LENGTH, per_second * scenario.acceleration_time)
        lengths = math.sqrt(stopping), min(1.0, 2 * per_second * scenario.sample_time)
        dynamics_features = [torch.full_like(heading[:1], length) for length in lengths]
        if scenario.limit == "norm":
            return [*dynamics_features, torch.zeros_like(heading[:2])]
        x, y = heading[:1], heading[1:2]
        # The cosine and sine of four times the bearing.
        return [*dynamics_features, (x * x - y * y) ** 2 - 4 * (x * y) ** 2, 4 * x * y * (x * x - y * y)]


def _compute_polar_features(offsets: Tensor, reach: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return unit vectors, a feature that is 1 at contact (length 1), and one that is 0 from `reach` on."""
    distances = (squared_norm(offsets, 0) + MIN_SQUARED_DISTANCE).sqrt()
    return offsets / distances, distances.clamp_min(1) ** -2, torch.relu(1 - distances / reach)
