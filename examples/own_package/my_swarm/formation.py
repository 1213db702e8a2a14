"""A custom task: hold a lattice formation that drifts at a velocity which no agent observes."""

import numpy as np
from torch import Tensor

import flockwise as fw

STIFFNESS = 4.0  # 1/s², the expert's proportional gain
DAMPING = 3.0  # 1/s, the expert's derivative gain


class Formation(fw.Task):
    """Each agent tracks a lattice point. `state.task["places"]` holds these targets."""

    name = "formation"
    inputs = ("velocity", "to_place")
    cost_unit = "m²"

    agents: int = 24
    spacing: float = 6.0
    """m, the lattice spacing"""
    scatter: float = 2.0
    """m, the expected initial distance of an agent from its target"""
    drift: float = 1.0
    """m/s, the expected speed of the formation"""
    effort_weight: float = 0.05
    """s⁴, the weight of the squared acceleration in the cost"""

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Sample one episode: the start positions and the drift velocity."""
        side = int(np.ceil(self.agents ** (1 / self.dimensions)))
        lattice = np.unravel_index(np.arange(self.agents), (side,) * self.dimensions)
        targets = self.spacing * np.stack(lattice, 1)
        return {
            "positions": targets + random.normal(0, self.deviation(self.scatter), targets.shape),
            "velocities": np.zeros_like(targets),
            "places": targets,
            "drift": random.normal(0, self.deviation(self.drift), (1, self.dimensions)),
        }

    def advance_task(self, state: fw.State) -> dict[str, Tensor]:
        """Return `state.task` with the targets moved by one step of drift."""
        return {**state.task, "places": state.task["places"] + self.sample_time * state.task["drift"]}

    def observe(self, state: fw.State) -> dict[str, Tensor]:
        """Return each agent's velocity and the offset to its target."""
        return {"velocity": state.velocities, "to_place": self.compute_target_offsets(state)}

    def costs(self, state: fw.State, actions: Tensor) -> dict[str, Tensor]:
        """Return this step's contribution [episodes] to each cost term."""
        return {
            "displacement": state.mean(self.compute_target_offsets(state).square().sum(-1)) / self.steps,
            "effort": self.effort_weight * state.mean(actions.square().sum(-1)) / self.steps,
        }

    def measures(self, state: fw.State) -> dict[str, Tensor]:
        """Return the mean distance [episodes] to the targets, as an additional metric."""
        return {"distance_to_place": state.mean(self.compute_target_offsets(state).norm(dim=-1))}

    def targets(self, state: fw.State) -> dict[str, Tensor]:
        """Return the target positions and velocity, for plots."""
        return {"positions": state.task["places"], "velocities": state.task["drift"]}

    def expert(self, state: fw.State) -> Tensor:
        """Return the actions [episodes, agents, d] of a PD controller that observes the drift."""
        velocity_errors = state.task["drift"] - state.velocities
        return STIFFNESS * self.compute_target_offsets(state) + DAMPING * velocity_errors

    def compute_target_offsets(self, state: fw.State) -> Tensor:
        """Return the offsets [episodes, agents, d] from the agents to their targets."""
        return state.task["places"] - state.positions
