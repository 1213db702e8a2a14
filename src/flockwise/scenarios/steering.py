"""The base class of tasks in which agents steer toward points, under a speed limit."""

from torch import Tensor

from flockwise.scenarios.separation import SeparationTask
from flockwise.world.motion import scale_to_limit

APPROACH_STEPS = 4  # minimum time constant of the approach to the goal, in steps
APPROACH_TIME = 1.2  # that time constant, in multiples of `acceleration_time`
STEERING_TIME = 0.5  # time constant of velocity tracking, in multiples of `acceleration_time`
MAX_DESIRED_SPEED = 2.0  # maximum desired speed, in top speeds; above 1 to exploit a per-axis limit


class SteeringTask(SeparationTask):
    """A task with the control law that its controllers share. Its settings must require `max_speed`."""

    @property
    def counts_initial_collisions(self) -> bool:
        """Always true, because a collision at any step is a failure."""
        return True

    @property
    def acceleration_time(self) -> float:
        """The time, in seconds, to accelerate from rest to `max_speed`."""
        assert self.max_speed
        return self.max_speed / self.max_acceleration

    def compute_goal_velocity(self, goals: Tensor) -> Tensor:
        """Return the desired velocity, which points to the goal and decreases near it.

        Args:
            goals: The offset from each agent to its goal, in metres, of shape `[agents, d]`.

        Returns:
            The velocities, in multiples of `max_speed`, of shape `[agents, d]`.
        """
        assert self.max_speed
        time_constant = max(APPROACH_STEPS * self.sample_time, APPROACH_TIME * self.acceleration_time)
        return scale_to_limit(goals / (time_constant * self.max_speed), MAX_DESIRED_SPEED, "norm")

    def compute_steering_action(self, velocities: Tensor, desired_velocities: Tensor) -> Tensor:
        """Return the action of a proportional velocity controller.

        Args:
            velocities: The current velocities, in m/s, of shape `[agents, d]`.
            desired_velocities: The setpoints, in multiples of `max_speed`, of shape `[agents, d]`.

        Returns:
            The accelerations, in m/s², of shape `[agents, d]`, scaled to within `max_acceleration`.
        """
        assert self.max_speed
        time_constant = max(self.sample_time, STEERING_TIME * self.acceleration_time)
        velocity_error = self.max_speed * scale_to_limit(desired_velocities, 1.0, self.limit) - velocities
        return scale_to_limit(velocity_error / time_constant, self.max_acceleration, self.limit)
