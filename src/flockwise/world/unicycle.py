"""The dynamics of a round robot with a differential drive."""

import math

import torch
from torch import Tensor

from flockwise.world.dynamics import Command, Dynamics, Kinematics

# Of the speed that one step can gain. A smaller request turns the robot less, so it does not spin on noise.
MIN_STEERING_SPEED = 0.25
# The three-point Gauss-Legendre rule on [0, 1]: the weight of each node.
QUADRATURE_WEIGHTS = {0.5 - math.sqrt(0.15): 5 / 18, 0.5: 8 / 18, 0.5 + math.sqrt(0.15): 5 / 18}


class Unicycle(Dynamics):
    """A robot that moves only along its heading, forward or backward (`scenario.dynamics=unicycle`).

    Its controls are the turn rate ω, in rad/s, and the rate of its signed speed s, in m/s².
    """

    name = "unicycle"
    has_heading = True
    output_name = "cmd_vel"
    output_description = "the forward speed in m/s, and the counter-clockwise turn rate in rad/s"

    def convert_actions(self, actions: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the controls that give the reachable velocity nearest to the requested one, v + T u.

        The robot turns its nearer end toward that velocity, and keeps the component along its new heading.
        So it turns on the spot for a request to its side, and reverses for one to its rear.
        """
        speeds, headings = _convert_to_polar(kinematics)
        x, y = (self.sample_time * self.limit_action(actions, kinematics.velocities)).unbind(-1)
        forward = speeds + x * headings.cos() + y * headings.sin()
        leftward = y * headings.cos() - x * headings.sin()
        speed_step = min(self.max_acceleration * self.sample_time, self.max_speed or math.inf)
        slopes = leftward.where(forward >= 0, -leftward) / forward.abs().clamp_min(
            MIN_STEERING_SPEED * speed_step
        )
        max_turn = self.max_turn_rate * self.sample_time
        turns = slopes.atan().clamp(-max_turn, max_turn)
        next_speeds = forward * turns.cos() + leftward * turns.sin()
        return self.limit_controls(_stack_axes(turns, next_speeds - speeds) / self.sample_time, kinematics)

    def limit_controls(self, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return `controls` within `max_turn_rate`, `max_acceleration` and `max_speed`."""
        turn_rates, accelerations = controls.unbind(-1)
        speeds, _ = _convert_to_polar(kinematics)
        accelerations = self.limit_action(accelerations[..., None], speeds[..., None])[..., 0]
        return _stack_axes(turn_rates.clamp(-self.max_turn_rate, self.max_turn_rate), accelerations)

    def integrate_positions(self, positions: Tensor, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the positions at the end of the curve that `controls` describe."""
        for node, weight in QUADRATURE_WEIGHTS.items():
            velocities = _convert_from_polar(*_advance_motion(controls, kinematics, node * self.sample_time))
            positions = positions.add(velocities.double(), alpha=weight * self.sample_time)
        return positions

    def integrate_kinematics(self, controls: Tensor, kinematics: Kinematics) -> Kinematics:
        """Return the next velocities, and the next headings from -π to π."""
        speeds, headings = _advance_motion(controls, kinematics, self.sample_time)
        headings = headings - math.tau * (headings / math.tau).round()
        return Kinematics(_convert_from_polar(speeds, headings), headings)

    def compute_commands(
        self, controls: Tensor, kinematics: Kinematics, braking_time: float
    ) -> list[Command]:
        """Return the commands of turning, τ s ω to the left, and of driving, s + τ ds/dt forward.

        Both refer to the heading in the middle of the step, and the true heading is within half the turn of
        that. Turning has priority, so a robot whose way is blocked still turns.
        """
        speeds, headings = _convert_to_polar(kinematics)
        turn_rates, accelerations = controls.unbind(-1)
        half_turns = self.sample_time / 2 * turn_rates
        components = [
            (braking_time * speeds * turn_rates, headings + half_turns + math.pi / 2),
            (speeds + braking_time * accelerations, headings + half_turns),
        ]
        return [
            Command(_convert_from_polar(lengths, angles), (lengths * half_turns).abs())
            for lengths, angles in components
        ]

    def project_velocities(self, kinematics: Kinematics) -> Tensor:
        """Return the components of the velocities along the headings."""
        return _convert_from_polar(*_convert_to_polar(kinematics))

    def compute_output(self, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the signed speed at the end of the step, in m/s, and the turn rate, in rad/s."""
        speeds, _ = _advance_motion(controls, kinematics, self.sample_time)
        return _stack_axes(speeds, controls[..., 0])


def _convert_to_polar(kinematics: Kinematics) -> tuple[Tensor, Tensor]:
    """Return the signed speeds along the headings, and the headings, [...] each."""
    velocities, headings = kinematics
    assert headings is not None
    return velocities[..., 0] * headings.cos() + velocities[..., 1] * headings.sin(), headings


def _advance_motion(controls: Tensor, kinematics: Kinematics, duration: float) -> tuple[Tensor, Tensor]:
    """Return the signed speeds and the headings after `duration` seconds of `controls`."""
    speeds, headings = _convert_to_polar(kinematics)
    turn_rates, accelerations = controls.unbind(-1)
    return speeds + duration * accelerations, headings + duration * turn_rates


def _convert_from_polar(lengths: Tensor, angles: Tensor) -> Tensor:
    return _stack_axes(lengths * angles.cos(), lengths * angles.sin())


def _stack_axes(first: Tensor, second: Tensor) -> Tensor:
    """Return [..., 2], with the agent axis last in memory."""
    return torch.stack([first, second]).movedim(0, -1)
