"""The world's settings, resolved and validated, and the constants derived from them."""

import math
from typing import ClassVar, Self

from pydantic import model_validator

from flockwise.config.registry import DYNAMICS
from flockwise.runtime.errors import FlockwiseError
from flockwise.world.guard import Guard
from flockwise.world.guard_limits import OBSTACLE_RANGE_FRACTION
from flockwise.world.resolution import ResolvedSettings

# The standard deviation on each axis of a Gaussian vector whose expected norm is 1, by dimension count.
DEVIATION_PER_NORM = {2: math.sqrt(2 / math.pi), 3: math.sqrt(math.pi / 8)}
ROUNDING_TOLERANCE = 1e-9  # steps; so that 0.3 s is three steps of 0.1 s
DEFAULT_BRAKING_SECONDS = 3.0


class WorldConfiguration(ResolvedSettings):
    """The settings that `World` simulates. The class variables declare a task's requirements."""

    beacon: ClassVar[tuple[str, ...]] = ("offsets",)
    """The quantities that a beacon provides besides the degree. A task may add `"relative_velocities"`."""
    can_be_guarded: ClassVar[bool] = True
    """Whether agents move and observe their own velocity, as the guard requires."""
    has_fixed_positions: ClassVar[bool] = False
    """Whether positions stay constant while velocities change."""
    senses_inactive_agents: ClassVar[bool] = False
    """Whether an agent that is not alive is detected as a spherical obstacle of diameter `safe_distance`."""
    derivable_fields: ClassVar[tuple[str, ...]] = (
        *ResolvedSettings.derivable_fields,
        "guard_margin",
        "sensing_range",
    )
    """The fields that `derive_<field>()` computes if they are unset, in order of resolution."""

    @model_validator(mode="after")
    def _validate_dynamics(self) -> Self:
        if self.has_headings and self.has_fixed_positions:
            raise FlockwiseError(
                f"scenario.dynamics={self.dynamics} needs agents that move, unlike '{self.name}'"
            )
        if self.has_headings and self.dimensions != 2:
            raise FlockwiseError(
                f"scenario.dynamics={self.dynamics} needs scenario.dimensions=2, not {self.dimensions}"
            )
        return self

    @model_validator(mode="after")
    def _validate_guard(self) -> Self:
        if self.guard and not self.can_be_guarded:
            raise FlockwiseError(
                f"scenario.guard=true needs agents that move and observe their velocity, unlike '{self.name}'"
            )
        if self.guard:
            Guard.from_settings(self)  # raises if sensing_range is too short
        return self

    def list_classes(self) -> list[type]:
        """Return the scenario's class, and that of its `dynamics` unless flockwise provides it."""
        custom_dynamics = [] if self.dynamics in DYNAMICS.built_in else [DYNAMICS.load(self.dynamics)]
        return [*super().list_classes(), *custom_dynamics]

    def derive_guard_margin(self) -> float:
        """Return the default `guard_margin`, in metres, which covers the guard's sensing errors."""
        if not (self.guard and self.observation_noise):
            return 0.0
        if "sensing_range" in self.derived_fields:
            guard = Guard.with_top_speed(self, self.max_speed or self.highest_speed())
        else:  # the range limits the speed, which is highest without a margin
            guard = Guard.from_settings(self.model_copy(update={"guard_margin": 0.0}))
        return guard.compute_noise_margin(self.deviation(self.observation_noise))

    def derive_sensing_range(self) -> float | None:
        """Return the `sensing_range`, in metres, that the top speed requires; None without a guard."""
        if not self.guard:
            return None
        guard = Guard.with_top_speed(self, self.max_speed or self.highest_speed())
        return guard.required_sensing_range * (1 + ROUNDING_TOLERANCE)

    def highest_speed(self) -> float:
        """Return the speed that the guard allows if neither `max_speed` nor `sensing_range` is set.

        Returns:
            The speed in m/s; by default, that reached in 3 s at `max_acceleration`.
        """
        return DEFAULT_BRAKING_SECONDS * self.max_acceleration

    def deviation(self, expected_norm: float) -> float:
        """Convert the expected norm of an isotropic Gaussian vector to its standard deviation.

        Args:
            expected_norm: The expected norm of a zero-mean vector with `dimensions` components.

        Returns:
            The standard deviation on each axis, in the unit of `expected_norm`.
        """
        return expected_norm * DEVIATION_PER_NORM[self.dimensions]

    @property
    def ray_count(self) -> int:
        """The number of rays of the obstacle sensor; 0 if it reports each obstacle's nearest point."""
        return 0

    @property
    def obstacle_range(self) -> float:
        """The distance, in metres, within which obstacles are sensed."""
        return OBSTACLE_RANGE_FRACTION * (self.sensing_range or self.radius)

    @property
    def max_delay(self) -> int:
        """The maximum message delay, in steps."""
        return math.floor(self.latency / self.sample_time + ROUNDING_TOLERANCE)

    @property
    def steps_in_flight(self) -> int:
        """The maximum number of steps whose messages the channel buffers."""
        return min(self.max_delay + 1, self.steps)

    @property
    def grace_steps(self) -> int:
        """The first step at which separation is measured."""
        return math.ceil(self.grace_time / self.sample_time - ROUNDING_TOLERANCE)
