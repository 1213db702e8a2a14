"""The guard: a safety filter between any controller and the actuators that prevents collisions.

*Braking* is the action u = -v / τ. Under it an agent moves in a straight line to its *stopping point*
p + (τ - T/2) v. All agents use the same τ, so the offset between two braking agents also follows a line
segment. The guard keeps every such segment, and each agent's own, collision-free.

Write an action as u = (c - v) / τ, where the *velocity command* c is 0 for braking. It moves the agent's
next position by c T² / 2τ, and its stopping point by c T. So each neighbour and obstacle constrains c to a
half-space that contains braking. The guard projects the desired command toward these half-spaces, and then
blends it with braking until it satisfies all of them. The safety guarantee depends only on that last step.

Other dynamics convert the projected action to their controls, and bound the effect of those by commands. The
last step then blends the controls with braking until these commands satisfy the same half-spaces.

`docs/guard.md` has the proof. Inside this module vectors are [d, agents] or [d, links].
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.network.neighborhood import Detections
from flockwise.world.dynamics import Command, Kinematics
from flockwise.world.guard_limits import PROJECTION_BUFFER, SEPARATION_SECONDS, GuardLimits
from flockwise.world.motion import dot_product, limit_action, normalize_vectors, squared_norm
from flockwise.world.ray_coverage import compute_hit_scale

# In safe distances.
ROUNDING_TOLERANCE = 5e-4  # added to the guaranteed distances, to absorb float32 rounding errors
# A constraint is soft (only projected onto) if braking violates it by more than the first value and the
# distance is at least the second. Enforcing it by braking could prevent the pair from separating.
SOFT_MIN_VIOLATION = 0.1
SOFT_MIN_DISTANCE = 1.3
# The least displacement, in a step, that a command leaves to those before it. A unicycle that drives up to
# a constraint can therefore still turn.
PRIORITY_RESERVE = PROJECTION_BUFFER / 4

PROJECTION_COUNT = 2
TIE_BREAK_SECONDS = 1e-6  # s; breaks the symmetry of an exactly head-on approach
MAX_STEP_GAIN = 8.0  # bounds a projection step where the normals nearly cancel
MIN_SEPARATION_COMMAND = 1e-5  # of the top speed; at a bound of 0, rounding would decide the braking fraction
MIN_COMMAND = 1e-9  # m/s
EPSILON = 1e-12


class HalfSpaces(NamedTuple):
    """Constraints normal · c ≤ bound on the velocity command c, one for each detection."""

    detections: Detections
    normals: Tensor
    """[d, links], unit vectors toward the detected body or obstacle."""
    bounds: Tensor
    """[1, links], at least 0: the bounds that the safety guarantee requires."""
    target_bounds: Tensor
    """[1, links]: the bounds that the projection uses. A negative one separates the pair."""
    is_hard: Tensor
    """[1, links]: 1 where `bounds` is enforced; 0 for a soft constraint, which is only projected onto."""
    slack: Tensor
    """[1, links], m: the amount by which the distance under braking exceeds the guaranteed one."""

    def project_on_normals(self, commands: Tensor) -> Tensor:
        """Return [1, links]: the component of each agent's command [d, agents] along each of its normals."""
        return dot_product(self.normals, self.detections.own(commands, dim=-1))


class Constraints(NamedTuple):
    """The half-spaces for other bodies, and for each set of obstacle points."""

    bodies: HalfSpaces
    obstacles: list[HalfSpaces]

    def get_sets(self) -> list[HalfSpaces]:
        """Return all sets of half-spaces, those of the bodies first."""
        return [self.bodies, *self.obstacles]


@dataclass(frozen=True)
class Guard(GuardLimits):
    """The safety filter. Export calls its stages one by one, on chunks of the detections."""

    def compute_braking_action(self, velocities: Tensor) -> Tensor:
        """Return the braking action [..., d], which satisfies every constraint."""
        return self.limit_actions(-velocities / self.braking_time, velocities)

    def __call__(
        self, actions: Tensor, kinematics: Kinematics, bodies: Detections, *obstacles: Detections
    ) -> Tensor:
        """Return safe controls [agents, d] within the limits: those for `actions`, if they are both."""
        velocities = kinematics.velocities
        constraints = self.build_constraints(velocities, bodies, *obstacles)
        actions = self.limit_actions(actions, velocities)
        for iteration in range(PROJECTION_COUNT):
            violations = self.sum_violations(constraints, actions, velocities, only_hard=float(iteration > 0))
            actions = self.project_actions(actions, velocities, violations)
        controls = self.dynamics.convert_actions(actions, kinematics)
        fractions = self.compute_braking_fractions(constraints, controls, kinematics)
        return self.blend_with_braking(controls, kinematics, fractions)

    def build_constraints(
        self, velocities: Tensor, bodies: Detections, *obstacles: Detections
    ) -> Constraints:
        """Return the half-spaces for the detections of agents with `velocities` [agents, d]."""
        return Constraints(
            self._build_body_constraints(bodies),
            [self._build_obstacle_constraints(points, velocities) for points in obstacles],
        )

    def sum_violations(
        self, constraints: Constraints, actions: Tensor, velocities: Tensor, only_hard: Tensor | float
    ) -> Tensor:
        """Return [d + 1, agents]: the sums of violation × normal and of squared violation.

        Results for disjoint subsets of the constraints add. `only_hard` is 0 or 1.
        """
        commands = velocities.T + self.braking_time * actions.T
        sums = []
        for half_spaces in constraints.get_sets():
            excess = torch.relu(half_spaces.project_on_normals(commands) - half_spaces.target_bounds)
            excess = excess * (1 - only_hard * (1 - half_spaces.is_hard))
            sums.append(
                half_spaces.detections.total(excess * torch.cat([half_spaces.normals, excess]), dim=-1)
            )
        return sum(sums[1:], sums[0])

    def project_actions(self, actions: Tensor, velocities: Tensor, violations: Tensor) -> Tensor:
        """Return `actions` after one step against all `violations`: for one constraint, the projection."""
        direction, squared_violations = violations[:-1], violations[-1:]
        # Opposite normals cancel, which would make the step unbounded.
        step = (
            direction
            * squared_violations
            / (torch.maximum(squared_norm(direction, 0), squared_violations / MAX_STEP_GAIN) + EPSILON)
        )
        return self.limit_actions(actions - step.T / self.braking_time, velocities)

    def compute_braking_fractions(
        self, constraints: Constraints, controls: Tensor, kinematics: Kinematics
    ) -> Tensor:
        """Return [commands, agents]: the weights of braking with which `controls` meet all `constraints`.

        The result for a union of constraints is the maximum of the results for its subsets.
        """
        commands = self.dynamics.compute_commands(controls, kinematics, self.braking_time)
        fractions = [
            half_spaces.detections.largest(self._compute_link_fractions(half_spaces, commands), dim=-1)
            for half_spaces in constraints.get_sets()
        ]
        fractions += map(self._compute_forced_braking, constraints.obstacles)
        return reduce(torch.maximum, fractions)

    def blend_with_braking(self, controls: Tensor, kinematics: Kinematics, fractions: Tensor) -> Tensor:
        """Return `controls` [agents, d], moved toward braking by `fractions` [commands, agents]."""
        braking = self.dynamics.convert_actions(
            self.compute_braking_action(kinematics.velocities), kinematics
        )
        return controls + fractions.T * (braking - controls)

    def check_invariant(self, velocities: Tensor, bodies: Detections, obstacles: Detections) -> Tensor:
        """Return [agents]: whether braking keeps the guaranteed distances, which exclude the margin.

        The arguments are the true state: `obstacles` are nearest points, whatever the sensor is.
        """
        constraint_sets = (
            replace(self, margin=0.0, ray_count=0).build_constraints(velocities, bodies, obstacles).get_sets()
        )
        rounding = 2 * ROUNDING_TOLERANCE * self.safe_distance
        shortfalls = torch.cat(
            [half_spaces.detections.largest(-half_spaces.slack, dim=-1) for half_spaces in constraint_sets]
        )
        speeds = velocities.abs().amax(-1) if self.limit == "axis" else velocities.norm(dim=-1)
        return (shortfalls.amax(0) <= rounding) & (speeds <= self.top_speed * (1 + ROUNDING_TOLERANCE))

    def limit_actions(self, actions: Tensor, velocities: Tensor) -> Tensor:
        """Return `actions` [..., d], clipped to `max_acceleration` and `top_speed`."""
        return limit_action(
            actions, velocities, self.max_acceleration, self.top_speed, self.limit, self.sample_time
        )

    def _compute_link_fractions(self, half_spaces: HalfSpaces, commands: list[Command]) -> Tensor:
        """Return [commands, links]: the fraction of each command that exceeds what the earlier ones leave."""
        bounds = half_spaces.bounds
        fractions: list[Tensor] = []
        for index, (vectors, radii) in enumerate(commands, 1):
            projections = half_spaces.project_on_normals(vectors.T)
            if radii is not None:
                projections = projections + half_spaces.detections.own(radii[None], dim=-1)
            projections = projections * half_spaces.is_hard
            fractions.append(torch.relu(projections - bounds) / projections.clamp_min(MIN_COMMAND))
            if index < len(commands):
                reserve = PRIORITY_RESERVE * self.safe_distance / self.sample_time
                bounds = torch.relu(bounds - projections.clamp_min(reserve))
        return torch.cat(fractions)

    def _build_body_constraints(self, bodies: Detections) -> HalfSpaces:
        """Return a half-space for each body. The agents of a pair share its plane, and split the slack."""
        assert bodies.velocities is not None
        offsets = bodies.offsets.T
        relative_velocities = bodies.velocities.T
        closest_approach_time = -dot_product(offsets, relative_velocities) / (
            squared_norm(relative_velocities, 0) + EPSILON
        )
        closest_offsets = offsets + closest_approach_time.clamp(0.0, self.horizon) * relative_velocities
        perpendiculars = torch.cat(
            [-relative_velocities[1:2], relative_velocities[:1], torch.zeros_like(relative_velocities[2:])]
        )
        normals = normalize_vectors(closest_offsets + TIE_BREAK_SECONDS * perpendiculars, 0)
        return self._build_half_spaces(
            bodies, normals, relative_velocities, self.safe_distance + self.margin, slack_fraction=0.5
        )

    def _build_obstacle_constraints(self, obstacles: Detections, velocities: Tensor) -> HalfSpaces:
        """Return a half-space for each of the `obstacles` points.

        A convex obstacle lies behind the plane through its nearest point, or those through the scaled hits.
        """
        if self.ray_count:
            obstacles = replace(obstacles, offsets=compute_hit_scale(self.ray_count) * obstacles.offsets)
        relative_velocities = -obstacles.own(velocities.T, dim=-1)
        normals = normalize_vectors(obstacles.offsets.T, 0)
        return self._build_half_spaces(
            obstacles, normals, relative_velocities, self.safe_distance / 2 + self.margin, slack_fraction=1.0
        )

    def _build_half_spaces(
        self,
        detections: Detections,
        normals: Tensor,
        relative_velocities: Tensor,
        distance: float,
        slack_fraction: float,
    ) -> HalfSpaces:
        offsets = detections.offsets.T
        # An obstacle is static, so its reach is half that of a body.
        reach = self.reach / (2 * slack_fraction)
        squared_distances = squared_norm(offsets, 0)
        out_of_reach_gap = reach * (squared_distances > reach**2).float() / ROUNDING_TOLERANCE
        gap = (
            dot_product(normals, offsets)
            - (distance + ROUNDING_TOLERANCE * self.safe_distance)
            + out_of_reach_gap
        )
        gap_rate = dot_product(normals, relative_velocities)
        next_horizon = self.sample_time * (1 - self.sample_time / (2 * self.braking_time))
        next_gap = gap + next_horizon * gap_rate
        stopping_gap = gap + self.horizon * gap_rate
        # The command per metre of gap, at the next sample and at the stopping point.
        next_gain = slack_fraction * 2 * self.braking_time / self.sample_time**2
        stopping_gain = slack_fraction / self.sample_time
        bounds = torch.minimum(next_gain * next_gap, stopping_gain * stopping_gap).clamp_min(0)

        buffer = PROJECTION_BUFFER * self.safe_distance
        separation_time = min(SEPARATION_SECONDS, self.horizon)
        separation_gain = stopping_gain * self.braking_time / (separation_time + self.sample_time / 2)
        separation_bounds = separation_gain * (gap + separation_time * gap_rate - buffer)
        short_term_bounds = torch.maximum(
            next_gain * (next_gap - buffer),
            separation_bounds.clamp_max(-MIN_SEPARATION_COMMAND * self.top_speed),
        )
        target_bounds = torch.minimum(short_term_bounds, stopping_gain * (stopping_gap - buffer))
        slack = torch.minimum(gap, stopping_gap)
        is_guaranteed = slack > -(self.margin + SOFT_MIN_VIOLATION * self.safe_distance)
        is_hard = (is_guaranteed | (squared_distances < (SOFT_MIN_DISTANCE * distance) ** 2)).float()
        return HalfSpaces(detections, normals, bounds, target_bounds, is_hard, slack)

    def _compute_forced_braking(self, half_spaces: HalfSpaces) -> Tensor:
        """Return [1, agents]: 1 where only braking is known to be safe.

        An obstacle's plane rotates as the agent passes, and may intersect a segment that is collision-free.
        """
        clearance = dot_product(half_spaces.normals, half_spaces.detections.offsets.T) - (
            self.safe_distance / 2 + self.margin
        )
        intersects = (half_spaces.slack < -ROUNDING_TOLERANCE * self.safe_distance) & (clearance >= 0)
        return half_spaces.detections.largest(intersects.float(), dim=-1)
