"""The flocking benchmark of Tolstaya et al. (arXiv 1903.10527) and Gama et al. (arXiv 2012.14906).

Agents must reach consensus on a velocity without colliding, from relative observations alone.
"""

import math

import numpy as np
from torch import Tensor

from flockwise.config.scenarios import FlockingSettings
from flockwise.network.inbox import Inbox
from flockwise.scenarios.separation import SeparationTask, sum_over_bodies
from flockwise.scenarios.task import Arrays
from flockwise.scenarios.velocity import Scenario
from flockwise.world.motion import MIN_SQUARED_DISTANCE, squared_norm
from flockwise.world.state import Observation, State

MAX_GAIN = 100  # the published gain, the number of agents, is unstable from 200 agents on


class Flocking(FlockingSettings, SeparationTask, Scenario):
    """Velocity consensus without collisions, from relative observations (`scenario=flocking`).

    This is the benchmark of Tolstaya et al. (arXiv 1903.10527) and Gama et al. (arXiv 2012.14906). The cost
    is the variance of the velocities, summed over the steps. The keyword arguments are the `scenario.*`
    settings.

    Raises:
        FlockwiseError: If a setting is unknown or invalid, or `layout` is unreadable or has a collision.
    """

    name = "flocking"
    identifying_arrays = ()
    beacon = ("offsets", "relative_velocities")
    can_be_guarded = False
    inputs = ("velocity_difference", "inverse_quartic", "inverse_square")
    baselines = ("centralized", "local")

    def draw(self, random: np.random.Generator) -> Arrays:
        """Sample positions on jittered concentric rings, and uniform velocities with a common offset."""
        is_planar = self.dimensions == 2
        positions = (
            self._sample_rings(np.arange(self.agents), random) if is_planar else self._sample_cylinder(random)
        )
        # Row 0 is common to the flock, and the other rows are per agent.
        velocity_terms = random.uniform(
            -self.initial_speed, self.initial_speed, (self.agents + 1, self.dimensions)
        )
        return {"positions": positions, "velocities": velocity_terms[0] + velocity_terms[1:]}

    def _sample_rings(self, slot_indices: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return positions [agents, 2]. Ring m has ⌊2πm⌋ slots, indexed outward and from angle 0."""
        sizes = np.floor(2 * math.pi * np.arange(1, math.isqrt(self.agents) + 2)).astype(int)
        ends = sizes.cumsum()
        ring = ends.searchsorted(slot_indices, side="right")
        radii = self.ring_spacing * (ring + 1)
        radial_jitter, tangential_jitter = random.uniform(-self.jitter, self.jitter, (2, self.agents))
        angles = 2 * math.pi * (slot_indices - (ends - sizes)[ring]) / sizes[ring] + tangential_jitter / radii
        return (radii + radial_jitter)[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1)

    def _sample_cylinder(self, random: np.random.Generator) -> np.ndarray:
        """Return positions [agents, 3]: layers of rings, `ring_spacing` apart, with height ≈ diameter."""
        layer_count = round((4 * self.agents / math.pi) ** (1 / 3))
        slot_indices, layer = np.divmod(np.arange(self.agents), layer_count)
        heights = self.ring_spacing * layer + random.uniform(-self.jitter, self.jitter, self.agents)
        return np.column_stack([self._sample_rings(slot_indices, random), heights])

    def wanted_velocity(self, state: State) -> Tensor:
        """Return the mean velocity of the live agents, in m/s, of shape `[episodes, 1, d]`."""
        return state.mean(state.velocities)[:, None]

    def tracking_cost(self, errors: Tensor) -> Tensor:
        """Return the mean over agents of the squared norm of `errors`, of shape `[episodes]`."""
        return (errors * errors).sum((1, 2)) / errors.shape[1]

    def compute_avoidance(self, offsets: Tensor) -> Tensor:
        """Return the repulsion `2 (p_i - p_j) (r⁻⁴ + r⁻²)` between agents at distance `r`.

        Args:
            offsets: The other agent's position minus this agent's, in metres, of shape `[links, d]`.

        Returns:
            The accelerations, in m/s², of shape `[links, d]`; 0 beyond `potential_range`.
        """
        squared_distances = squared_norm(offsets).clamp_min(MIN_SQUARED_DISTANCE)
        repulsion = 2 * (1 + 1 / squared_distances) / squared_distances
        return -repulsion.where(squared_distances < self.potential_range**2, 0) * offsets

    def expert(self, state: State) -> Tensor:
        """Return `-Σ (v_i - v_j)` over the live agents, plus the avoidance term."""
        errors = state.velocities - self.wanted_velocity(state)
        if state.alive is None:
            consensus = -min(self.agents, MAX_GAIN) * errors
        else:
            consensus = -state.alive.sum(1).clamp_max(MAX_GAIN)[:, None, None] * errors
        return consensus + sum_over_bodies(state, self.potential_range, self.compute_avoidance)

    def compute_local_action(self, observation: Observation, inbox: Inbox) -> Tensor:
        """Return the expert's sums restricted to the neighbours in `inbox`, of shape `[agents, d]`."""
        return inbox.total(inbox.relative_velocities + self.compute_avoidance(inbox.offsets))
