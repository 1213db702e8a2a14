"""The guard's parameters, and the speed, ranges and margin that follow from them. `guard.py` uses them."""

import math
from dataclasses import dataclass
from typing import Self

from flockwise.config.scenarios import Limit, WorldSettings
from flockwise.runtime.errors import FlockwiseError
from flockwise.world.dynamics import Dynamics, create_dynamics
from flockwise.world.hit_memory import HitMemory
from flockwise.world.ray_coverage import MIN_RAY_COUNT, compute_hit_scale, compute_min_obstacle_width

OBSTACLE_RANGE_FRACTION = 0.8  # of the sensing range, within which obstacles are sensed
NOISE_DEVIATIONS = 5.0  # standard deviations of sensing error that a derived margin covers
PROJECTION_BUFFER = 0.02  # safe distances added in the projection, so that its inexact result is feasible
SEPARATION_SECONDS = 0.5  # time in which agents that start too close are separated


@dataclass(frozen=True)
class GuardLimits:
    """The robot's dynamics, size and sensor, in metres and seconds."""

    sample_time: float
    max_acceleration: float
    top_speed: float
    """The speed limit, on the norm or on each axis according to `limit`."""
    limit: Limit
    dimensions: int
    safe_distance: float
    margin: float
    ray_count: int
    """The rays of the range finder whose hits are the obstacle points; 0 for nearest points."""
    dynamics: Dynamics

    @classmethod
    def from_settings(cls, settings: WorldSettings) -> Self:
        """Return the guard whose top speed is the highest that can stop within half the sensing range."""
        assert settings.sensing_range is not None
        range_factor = _compute_range_factor(_get_ray_count(settings))
        reach_at_rest = _compute_reach_at_rest(settings.safe_distance, settings.guard_margin)
        spare_range = settings.sensing_range / range_factor - reach_at_rest
        if spare_range <= 0:
            raise FlockwiseError(
                f"scenario.sensing_range={settings.sensing_range} is too short for the guard to brake; it "
                f"must be more than {range_factor * reach_at_rest:g} m, for safe_distance="
                f"{settings.safe_distance:g} and guard_margin={settings.guard_margin:g}"
            )
        stopping_distance = spare_range / 2 / _compute_norm_factor(settings.limit, settings.dimensions)
        # Solve stopping_distance = v (T / 2 + max(T, v / a)) for v.
        speed_increment = settings.max_acceleration * settings.sample_time
        speed = (
            math.sqrt(speed_increment**2 / 16 + settings.max_acceleration * stopping_distance)
            - speed_increment / 4
        )
        speed = min(speed, stopping_distance / (1.5 * settings.sample_time), settings.max_speed or math.inf)
        return cls.with_top_speed(settings, speed)

    @classmethod
    def with_top_speed(cls, settings: WorldSettings, top_speed: float) -> Self:
        """Return the guard of `settings` with the given `top_speed`, in m/s."""
        return cls(
            settings.sample_time,
            settings.max_acceleration,
            top_speed,
            settings.limit,
            settings.dimensions,
            settings.safe_distance,
            settings.guard_margin,
            _get_ray_count(settings),
            create_dynamics(settings),
        )

    @property
    def braking_time(self) -> float:
        """The shortest time constant τ, in seconds, that `max_acceleration` allows at the top speed."""
        return max(self.sample_time, self.top_speed / self.max_acceleration)

    @property
    def horizon(self) -> float:
        """The time, in seconds, that multiplies the velocity to give the offset to the stopping point."""
        return self.braking_time - self.sample_time / 2

    @property
    def reach(self) -> float:
        """The distance, in metres, beyond which a body does not change the action."""
        travel = (
            _compute_norm_factor(self.limit, self.dimensions)
            * self.top_speed
            * (self.sample_time + self.horizon)
        )
        return _compute_reach_at_rest(self.safe_distance, self.margin) + 2 * travel

    @property
    def obstacle_reach(self) -> float:
        """The distance, in metres, beyond which an obstacle point does not change the action."""
        return self.reach / 2 / compute_hit_scale(self.ray_count)

    @property
    def required_sensing_range(self) -> float:
        """The `sensing_range`, in metres, that covers both `reach` and `obstacle_reach`."""
        return self.reach * _compute_range_factor(self.ray_count)

    @property
    def min_obstacle_width(self) -> float:
        """The width, in metres, below which an obstacle can lie between two rays; 0 without rays."""
        return compute_min_obstacle_width(self.ray_count, self.reach / 2)

    def create_hit_memory(self, obstacle_range: float) -> HitMemory | None:
        """Return the memory of ray hits within `obstacle_range`, or None without rays."""
        return HitMemory(self.sample_time, self.top_speed, obstacle_range) if self.ray_count else None

    def compute_noise_margin(self, deviation: float) -> float:
        """Return the margin, in metres, for Gaussian errors of that deviation on each axis of each vector.

        A constraint bounds the stopping point, whose error is that of the position plus `horizon` times
        that of the velocity.
        """
        return NOISE_DEVIATIONS * deviation * (1 + self.horizon)

    def compute_reach_at(self, speed: float, relative_speed: float) -> float:
        """Return the distance beyond which no body changes the action, given these maximum speeds.

        The bound assumes the commands of a point mass.
        """
        max_command = (
            speed
            + _compute_norm_factor(self.limit, self.dimensions) * self.max_acceleration * self.braking_time
        )
        travel = (self.horizon + SEPARATION_SECONDS) * relative_speed + 2 * self.sample_time * max_command
        return min(self.reach, _compute_reach_at_rest(self.safe_distance, self.margin) + travel)


def _get_ray_count(settings: WorldSettings) -> int:
    ray_count = getattr(settings, "rays", 0)
    if 0 < ray_count < MIN_RAY_COUNT:
        raise FlockwiseError(
            f"scenario.rays={ray_count} is too few for the guard, since a corner between two rays can be at "
            f"less than half their range; use at least {MIN_RAY_COUNT}, or scenario.guard=false"
        )
    return ray_count


def _compute_range_factor(ray_count: int) -> float:
    """Return the sensing range divided by the reach. It exceeds 1 if few rays need distant hits."""
    return max(1.0, 1 / (2 * OBSTACLE_RANGE_FRACTION * compute_hit_scale(ray_count)))


def _compute_reach_at_rest(safe_distance: float, margin: float) -> float:
    """Return the reach, in metres, at zero speed."""
    return (1 + 2 * PROJECTION_BUFFER) * safe_distance + 2 * margin


def _compute_norm_factor(limit: Limit, dimensions: int) -> float:
    """Return the largest norm of a vector within a `limit` of 1."""
    return math.sqrt(dimensions) if limit == "axis" else 1.0
