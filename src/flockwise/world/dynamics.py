"""The interface of an agent's dynamics, and the double integrator. Vectors are [..., d]."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from flockwise.config.base import DEFINED_CLASSES
from flockwise.config.registry import DYNAMICS
from flockwise.config.scenarios import Limit, WorldSettings
from flockwise.world import motion


class Kinematics(NamedTuple):
    """The part of the agents' state, besides the positions, that their dynamics evolve."""

    velocities: Tensor
    """The velocities, in m/s, of shape `[..., d]`."""
    headings: Tensor | None = None
    """The headings, in radians, of shape `[...]`; None unless the dynamics have one."""


class Command(NamedTuple):
    """A bound on the motion that controls add to braking, with which the guard checks them.

    At time t within the step, they add a velocity of t / τ times a vector that is within `radii` of
    `vectors`, where τ is the guard's braking time.
    """

    vectors: Tensor
    """The velocity commands, in m/s, of shape `[agents, d]`."""
    radii: Tensor | None = None
    """The maximum error of `vectors`, in m/s, of shape `[agents]`; None if they are exact."""


@dataclass(frozen=True)
class Dynamics(ABC):
    """The base class of dynamics, which `scenario.dynamics` selects by `name`.

    A controller's *action* is always an acceleration. The dynamics convert it to *controls*, the `d` inputs
    of the actuators, which are constant over a step. Zero controls keep the velocity. The fields are the
    scenario's settings of the same names.
    """

    name: ClassVar[str]
    """The unique name. Defining a subclass that sets it registers the class in the current process."""
    has_heading: ClassVar[bool] = False
    """Whether agents have a heading. They then move in 2-D, and their `limit` is the norm."""
    output_name: ClassVar[str] = "action"
    """The name of the result of `compute_output` in an exported step."""
    output_description: ClassVar[str] = "the acceleration to hold for one step"
    """The meaning of that output, for the exported file."""

    sample_time: float
    """The duration T of a step, in seconds."""
    max_acceleration: float
    """The acceleration limit, in m/s²."""
    max_speed: float | None
    """The speed limit, in m/s, if there is one."""
    limit: Limit
    """Whether the limits apply to the norm or to each axis."""
    max_turn_rate: float
    """The limit on the rate of the heading, in rad/s."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            DEFINED_CLASSES["dynamics."][cls.name] = cls

    def limit_action(self, actions: Tensor, velocities: Tensor | None = None) -> Tensor:
        """Return `actions` within the acceleration limit and, given the `velocities`, the speed limit."""
        if self.max_speed is None or velocities is None:
            return motion.clip_vectors(actions, self.max_acceleration, self.limit)
        return motion.limit_action(
            actions, velocities, self.max_acceleration, self.max_speed, self.limit, self.sample_time
        )

    @abstractmethod
    def convert_actions(self, actions: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the controls `[..., d]` that follow `actions`. They are within the limits if those are."""

    @abstractmethod
    def limit_controls(self, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return `controls`, of shape `[..., d]`, clipped to the actuator limits."""

    @abstractmethod
    def integrate_positions(self, positions: Tensor, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the float64 `positions`, of shape `[..., d]`, after one step with `controls`."""

    @abstractmethod
    def integrate_kinematics(self, controls: Tensor, kinematics: Kinematics) -> Kinematics:
        """Return `kinematics` after one step with `controls`."""

    @abstractmethod
    def compute_commands(
        self, controls: Tensor, kinematics: Kinematics, braking_time: float
    ) -> list[Command]:
        """Bound the motion that `controls` add to braking, for the guard.

        Args:
            controls: The controls, of shape `[agents, d]`.
            kinematics: The agents' current velocities and headings.
            braking_time: The time constant τ of braking, in seconds.

        Returns:
            One command for all controls, or one for each, in the order of their priority. When the guard
            moves a control toward braking by some fraction, its command must shrink by at least as much.
        """

    def project_velocities(self, kinematics: Kinematics) -> Tensor:
        """Return the nearest velocities `[..., d]` that are possible at the headings of `kinematics`."""
        return kinematics.velocities

    def compute_accelerations(self, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the mean accelerations `[..., d]`, in m/s², over one step with `controls`."""
        next_velocities = self.integrate_kinematics(controls, kinematics).velocities
        return (next_velocities - kinematics.velocities) / self.sample_time

    def compute_output(self, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the `d` values that an exported step gives the robot for `controls`; by default, those."""
        return controls


class DoubleIntegrator(Dynamics):
    """A point mass whose controls are its acceleration u (`scenario.dynamics=double_integrator`)."""

    name = "double_integrator"

    def convert_actions(self, actions: Tensor, kinematics: Kinematics) -> Tensor:
        """Return `actions` unchanged."""
        return actions

    def limit_controls(self, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return `controls` within the acceleration limit and the speed limit."""
        return self.limit_action(controls, kinematics.velocities)

    def integrate_positions(self, positions: Tensor, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return the next positions, p + T v + T² u / 2."""
        mean_velocities = kinematics.velocities.add(controls, alpha=self.sample_time / 2)
        return positions.add(mean_velocities.double(), alpha=self.sample_time)

    def integrate_kinematics(self, controls: Tensor, kinematics: Kinematics) -> Kinematics:
        """Return the next velocities, v + T u."""
        return Kinematics(kinematics.velocities.add(controls, alpha=self.sample_time))

    def compute_commands(
        self, controls: Tensor, kinematics: Kinematics, braking_time: float
    ) -> list[Command]:
        """Return the one exact command, v + τ u."""
        return [Command(kinematics.velocities + braking_time * controls)]

    def compute_accelerations(self, controls: Tensor, kinematics: Kinematics) -> Tensor:
        """Return `controls` unchanged."""
        return controls


def create_dynamics(settings: WorldSettings) -> Dynamics:
    """Return the dynamics that `settings.dynamics` names. Raise `FlockwiseError` for an unknown name."""
    return DYNAMICS.load(settings.dynamics)(
        settings.sample_time,
        settings.max_acceleration,
        settings.max_speed,
        settings.limit,
        settings.max_turn_rate,
    )
