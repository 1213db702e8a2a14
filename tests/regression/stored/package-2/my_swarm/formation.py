"""A task of its own: hold a formation that drifts at a velocity which no agent is told."""

import numpy as np
from torch import Tensor

import flockwise as fw

STIFFNESS = 4.0  # 1/s², of the expert's pull toward a place
DAMPING = 3.0  # 1/s


class Formation(fw.Task):
    name = "formation"
    inputs = ("velocity", "to_place")
    cost_unit = "m²"

    agents: int = 24
    spacing: float = 6.0
    """m between the places of the lattice"""
    scatter: float = 2.0
    """m, the expected distance of an agent's start from its place"""
    drift: float = 1.0
    """m/s, the formation's expected speed"""
    effort_weight: float = 0.05
    """s⁴, of the squared acceleration in the cost"""

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        side = int(np.ceil(self.agents ** (1 / self.dimensions)))
        lattice = np.unravel_index(np.arange(self.agents), (side,) * self.dimensions)
        places = self.spacing * np.stack(lattice, 1)
        return {
            "positions": places + random.normal(0, self.deviation(self.scatter), places.shape),
            "velocities": np.zeros_like(places),
            "places": places,
            "drift": random.normal(0, self.deviation(self.drift), (1, self.dimensions)),
        }

    def advance_task(self, state: fw.State) -> dict[str, Tensor]:
        return {**state.task, "places": state.task["places"] + self.sample_time * state.task["drift"]}

    def observe(self, state: fw.State) -> dict[str, Tensor]:
        return {"velocity": state.velocities, "to_place": self.to_place(state)}

    def costs(self, state: fw.State, actions: Tensor) -> dict[str, Tensor]:
        return {
            "displacement": state.mean(self.to_place(state).square().sum(-1)) / self.steps,
            "effort": self.effort_weight * state.mean(actions.square().sum(-1)) / self.steps,
        }

    def measures(self, state: fw.State) -> dict[str, Tensor]:
        return {"distance_to_place": state.mean(self.to_place(state).norm(dim=-1))}

    def targets(self, state: fw.State) -> dict[str, Tensor]:
        return {"positions": state.task["places"], "velocities": state.task["drift"]}

    def expert(self, state: fw.State) -> Tensor:
        return STIFFNESS * self.to_place(state) + DAMPING * (state.task["drift"] - state.velocities)

    def to_place(self, state: fw.State) -> Tensor:
        return state.task["places"] - state.positions
