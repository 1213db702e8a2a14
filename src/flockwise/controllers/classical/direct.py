"""The baseline controller for navigation."""

from torch import Tensor

from flockwise.controllers.classical.base import ClassicalAgent
from flockwise.network.inbox import Inbox
from flockwise.scenarios.navigation import Navigation
from flockwise.world.state import Observation


class Direct(ClassicalAgent):
    """Steers straight to the goal, or along the route, at top speed. Only the guard avoids collisions."""

    name = "direct"
    scenario: Navigation
    message_size = 0

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the action toward the goal. The empty `memory` is also the message."""
        assert observation.velocity is not None
        scenario = self.scenario
        desired_velocity = scenario.compute_goal_velocity(scenario.compute_steering_target(observation))
        action = scenario.compute_steering_action(observation.velocity, desired_velocity)
        return action, memory, memory
