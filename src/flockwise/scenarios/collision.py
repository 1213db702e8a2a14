"""Collision and spread avoidance, the lab's section 5: mobile agents with a pairwise potential.

Within the range γ, the potential of a pair at distance r is U = d0² / r² ± log(r² / d0²).

The lab's γ, d0 and μ are valid only at the lab's density: with more agents in range, attraction collapses the
swarm. Each that is unset is therefore derived from the other settings, and has the lab's value at the
defaults.
"""

import math

from torch import Tensor

from flockwise.config.scenarios import CollisionSettings
from flockwise.network.inbox import Inbox
from flockwise.scenarios.mobile import Mobile
from flockwise.scenarios.separation import SeparationTask, sum_over_bodies
from flockwise.scenarios.task import Tensors
from flockwise.world.motion import MIN_SQUARED_DISTANCE, squared_norm
from flockwise.world.state import State

LOG_SIGNS = {"well": 1, "printed": -1}
UNIT_BALL_VOLUME = {2: math.pi, 3: 4 * math.pi / 3}  # by dimensions
LAB_SETTINGS = CollisionSettings()


class Collision(CollisionSettings, Mobile, SeparationTask):
    """Velocity tracking with collision avoidance (`scenario=collision`).

    The task is that of `Mobile`, and the agents must also stay `safe_distance` apart. The expert descends a
    pairwise potential. Policies observe `velocity`, `reference` and `mass`, the scaled sum of the offsets to
    their neighbours. The keyword arguments are the `scenario.*` settings.

    Raises:
        FlockwiseError: If a setting is unknown or invalid, or `layout` cannot be read.
    """

    name = "collision"
    inputs = (*Mobile.inputs, "mass")

    derivable_fields = (*Mobile.derivable_fields, "reference_distance", "potential_range", "potential_weight")

    def derive_reference_distance(self) -> float:
        """Return the lab's `reference_distance`, in metres, scaled in proportion to `safe_distance`."""
        return _round_setting(self._length_scale * LAB_SETTINGS.reference_distance)

    def derive_potential_range(self) -> float:
        """Return the lab's `potential_range`, scaled, and limited to the lab's agent count in range."""
        agents_in_range = LAB_SETTINGS.density * UNIT_BALL_VOLUME[2] * LAB_SETTINGS.potential_range**2
        max_range = (agents_in_range / self.density / UNIT_BALL_VOLUME[self.dimensions]) ** (
            1 / self.dimensions
        )
        scaled_range = min(self._length_scale * LAB_SETTINGS.potential_range, max_range)
        return _round_setting(max(self._length_scale * LAB_SETTINGS.reference_distance, scaled_range))

    def derive_potential_weight(self) -> float:
        """Return the lab's `potential_weight`, scaled, and limited by the lab's damping ratio."""
        damping = min(1, (1 + LAB_SETTINGS.energy_weight) / (1 + self.energy_weight))
        return _round_setting(self._length_scale * damping**2 * LAB_SETTINGS.potential_weight)

    @property
    def _length_scale(self) -> float:
        return self.safe_distance / LAB_SETTINGS.safe_distance

    def compute_avoidance(self, offsets: Tensor) -> Tensor:
        """Return `-μ / (2 Ts)` times the gradient of the pairwise potential.

        Args:
            offsets: The other agent's position minus this agent's, in metres, of shape `[links, d]`.

        Returns:
            The accelerations, in m/s², of shape `[links, d]`; 0 beyond `potential_range`.
        """
        squared_distances = squared_norm(offsets).clamp_min(MIN_SQUARED_DISTANCE)
        attraction = (
            LOG_SIGNS[self.potential] - self.reference_distance**2 / squared_distances
        ) / squared_distances
        attraction = attraction.where(squared_distances <= self.potential_range**2, 0)
        return self.potential_weight / self.sample_time * attraction * offsets

    def expert(self, state: State) -> Tensor:
        """Return the tracking action plus the avoidance term of all agents in `potential_range`."""
        return super().expert(state) + sum_over_bodies(state, self.potential_range, self.compute_avoidance)

    def compute_tracking_action(self, estimates: Tensor, velocities: Tensor, inbox: Inbox) -> Tensor:
        """Return the action toward `estimates`, plus the avoidance term of the neighbours in `inbox`."""
        return self.compute_steering_action(velocities, estimates) + inbox.total(
            self.compute_avoidance(inbox.offsets)
        )

    def measures(self, state: State) -> Tensors:
        """Add the metric `potential`, `μ / (2 N²)` times the sum of `U(r) - U(γ)` over ordered pairs."""
        pairs = state.find_pairs(self.potential_range)
        squared_reference = self.reference_distance**2
        ratios = (
            squared_norm(pairs.compute_differences(state.positions))[:, 0].clamp_min(MIN_SQUARED_DISTANCE)
            / squared_reference
        )
        cutoff_ratio = self.potential_range**2 / squared_reference
        excess = (
            1 / ratios
            - 1 / cutoff_ratio
            + LOG_SIGNS[self.potential] * (ratios.log() - math.log(cutoff_ratio))
        )
        total = pairs.sum_by_receiver(excess).view(-1, self.agents).sum(1)
        return {**super().measures(state), "potential": self.potential_weight / (2 * self.agents**2) * total}


def _round_setting(value: float) -> float:
    return float(f"{value:.6g}")
