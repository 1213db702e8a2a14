"""Velocity-tracking tasks, such as the lab's and the flocking benchmark."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from flockwise.ops.scatter import gather, scatter_sum
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task, Tensors
from flockwise.world.state import State, to_agents_last


class Scenario(Task):
    """The base class of tasks whose goal is a common velocity.

    A subclass sets `name` and `inputs`, and implements `draw`, `wanted_velocity` and `tracking_cost`.
    `expert` is optional. If `draw` returns a `course` of shape `[steps, 1, d]`, and optionally `biases` of
    shape `[agents, d]`, each agent observes their sum as its `reference`.
    """

    cost_unit: ClassVar[str] = "m²/s²"

    @abstractmethod
    def wanted_velocity(self, state: State) -> Tensor:
        """Return the velocity that all agents should track.

        Args:
            state: The current state.

        Returns:
            The target velocity, in m/s, of shape `[episodes, 1, d]`.
        """

    @abstractmethod
    def tracking_cost(self, errors: Tensor) -> Tensor:
        """Return one step's tracking cost, as a mean over all agents.

        Args:
            errors: The velocities minus `wanted_velocity`, in m/s, of shape `[episodes, agents, d]`. They are
                0 for agents that are not alive, and `costs` corrects the mean for those.

        Returns:
            The cost, of shape `[episodes]`.
        """

    def compute_energy_cost(self, actions: Tensor) -> Tensor:
        """Return one step's control effort cost, as a mean over all agents; by default, 0.

        Args:
            actions: The applied accelerations, in m/s², of shape `[episodes, agents, d]`.

        Returns:
            The cost, of shape `[episodes]`.
        """
        return actions.new_zeros(len(actions))

    def advance_biases(self, state: State, biases: Tensor) -> Tensor:
        """Update the errors of the reference readings; by default, they are constant.

        Args:
            state: The state at the new step.
            biases: The previous step's biases, in m/s, of shape `[episodes, agents, d]`.

        Returns:
            The new biases, of the same shape.
        """
        return biases

    def start_task(self, state: State) -> Tensors:
        """Return `state.task` with the `references` and `biases` of step 0, if there is a `course`.

        Raises:
            FlockwiseError: If the length of the episodes' `course` differs from `steps`.
        """
        course = state.episodes.course
        if course is not None and course.shape[1] != self.steps:
            raise FlockwiseError(
                f"the episodes have {course.shape[1]} steps, but the scenario has {self.steps}"
            )
        biases = state.episodes.biases
        return self._update_references(state, None if biases is None else to_agents_last(biases))

    def advance_task(self, state: State) -> Tensors:
        """Return `state.task` with the `references` and `biases` of `state.step`."""
        biases = None if state.biases is None else self.advance_biases(state, state.biases)
        return self._update_references(state, biases)

    def observe(self, state: State) -> Tensors:
        """Return those of `velocity` and `reference` that are in `observation_sizes`, in m/s."""
        available = {"velocity": state.velocities, "reference": state.references}
        return {
            name: values
            for name, values in available.items()
            if name in self.observation_sizes and values is not None
        }

    def costs(self, state: State, actions: Tensor) -> Tensors:
        """Return the `tracking` and `energy` costs `[episodes]`, as means over the live agents."""
        tracking = self.tracking_cost(self._compute_errors(state))
        energy = self.compute_energy_cost(_mask_inactive(state, actions))
        if state.alive is None:
            return {"tracking": tracking, "energy": energy}
        return {
            "tracking": tracking / _compute_alive_fraction(state),
            "energy": energy / _compute_alive_fraction(state),
        }

    def measures(self, state: State) -> Tensors:
        """Split the tracking cost into the terms `within` and `between` connected components."""
        errors = self._compute_errors(state)
        components = state.components
        sums = scatter_sum(errors.flatten(0, 1).T, components, state.graph.nodes)
        means = (gather(sums, components) / state.component_sizes).T.view_as(errors)
        episode_scale = self.steps / _compute_alive_fraction(state)
        between = episode_scale * self.tracking_cost(means)
        within = (episode_scale * self.tracking_cost(errors) - between).clamp_min(0)
        return {"within": within, "between": between}

    def targets(self, state: State) -> Tensors:
        """Return `wanted_velocity` as `velocities`, of shape `[episodes, 1, d]`."""
        return {"velocities": self.wanted_velocity(state)}

    def _compute_errors(self, state: State) -> Tensor:
        return _mask_inactive(state, state.velocities - self.wanted_velocity(state))

    def _update_references(self, state: State, biases: Tensor | None) -> Tensors:
        if (course := state.episodes.course) is None:
            return state.task
        reference = state.select_step(course)
        if biases is None:
            return {**state.task, "references": to_agents_last(reference.expand_as(state.velocities))}
        return {**state.task, "references": biases + reference, "biases": biases}


def _mask_inactive(state: State, vectors: Tensor) -> Tensor:
    """Return `vectors` [episodes, agents, d], with zeros for the agents that are not alive."""
    return vectors if state.alive is None else vectors.where(state.alive[..., None], 0)


def _compute_alive_fraction(state: State) -> Tensor | float:
    """Return the fraction [episodes] of live agents. A masked mean divided by it is their mean."""
    if state.alive is None:
        return 1.0
    return torch.count_nonzero(state.alive, 1).clamp_min(1) / state.alive.shape[1]
