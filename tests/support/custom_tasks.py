"""Custom tasks that use only the public API."""

import numpy as np
import torch

import flockwise as fw

DRIFT_SPEED = 5.0  # m/s along each axis


class Formation(fw.Task):
    """Each agent tracks its slot in a formation that translates at `DRIFT_SPEED`."""

    name = "drifting_formation"
    inputs = ("error",)

    def draw(self, random):
        positions, slots = random.uniform(0, 20, (2, self.agents, self.dimensions))
        return {"positions": positions, "velocities": np.zeros_like(positions), "slots": slots}

    def targets(self, state):
        return {"positions": state.task["slots"] + DRIFT_SPEED * self.sample_time * state.step}

    def observe(self, state):
        return {"error": self.targets(state)["positions"] - state.positions}

    def costs(self, state, actions):
        return {"distance": state.mean(self.observe(state)["error"].norm(dim=-1)) / self.steps}

    def expert(self, state):
        return 2 * self.observe(state)["error"] + 3 * (DRIFT_SPEED - state.velocities)


class StaticFormation(Formation):
    """A formation with fixed slots, a box obstacle along the diagonal x = y, and a sphere."""

    name = "static_formation"
    safe_distance: float = 1.0
    arrival_distance: float = 1.5

    def draw(self, random):
        wall = [*[30, 30, 10][: self.dimensions], *[20, 2, 20][: self.dimensions], np.pi / 4]
        sphere = [*[-6, 30, 5][: self.dimensions], 4.0]
        return super().draw(random) | {"boxes": np.array([wall]), "spheres": np.array([sphere])}

    def start_task(self, state):
        return {**state.task, "arrived": self.observe(state)["error"].norm(dim=-1) < self.arrival_distance}

    def advance_task(self, state):
        return {**state.task, "arrived": state.task["arrived"] | self.start_task(state)["arrived"]}

    def targets(self, state):
        return {"positions": state.task["slots"]}

    def expert(self, state):
        return 2 * self.observe(state)["error"] - 3 * state.velocities


class Patrol(fw.Task):
    """Each agent tracks a moving goal, and its charge decreases with its speed. There is no expert."""

    name = "patrol"
    inputs = ("velocity", "goal", "charge", "mass")

    @property
    def observation_sizes(self):
        return super().observation_sizes | {"charge": 1}

    def draw(self, random):
        positions, velocities, goals = random.normal(size=(3, self.agents, self.dimensions))
        return {"positions": 3 * positions, "velocities": velocities, "goals": 3 * goals}

    def start_task(self, state):
        return {**state.task, "charge": torch.ones_like(state.velocities[..., :1])}

    def advance_task(self, state):
        discharge = 0.01 * state.velocities.square().sum(-1, keepdim=True)
        return {"goals": state.task["goals"] + 0.1, "charge": state.task["charge"] - discharge}

    def observe(self, state):
        goal_offsets = state.task["goals"] - state.positions
        return {"velocity": state.velocities, "goal": goal_offsets, "charge": state.task["charge"]}

    def costs(self, state, actions):
        squared_errors = (state.task["goals"] - state.positions).square().sum(-1)
        energy = 1 - state.task["charge"][..., 0]
        return {
            "distance": state.mean(squared_errors) / self.steps,
            "energy": state.mean(energy) / self.steps,
        }


class Braking(fw.Scenario):
    """A minimal velocity task, in which the target velocity is zero."""

    name = "braking"
    inputs = ("velocity",)

    def draw(self, random):
        positions, velocities = random.normal(size=(2, self.agents, 2))
        return {"positions": 10 * positions, "velocities": velocities}

    def wanted_velocity(self, state):
        return torch.zeros_like(state.velocities[:, :1])

    def tracking_cost(self, errors):
        return errors.square().sum(-1).mean(1) / self.steps

    def expert(self, state):
        return -state.velocities
