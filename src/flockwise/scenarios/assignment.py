"""Assignment: the agents cover a set of goals, and any agent may take any goal.

The defaults follow Muthusamy et al. (arXiv 2409.19829).
"""

import torch
from torch import Tensor

from flockwise.scenarios.assignment_episodes import AssignmentEpisodes
from flockwise.scenarios.assignment_shaping import compute_agent_losses
from flockwise.scenarios.matching import compute_distances, find_nearest_points, match_points, select_points
from flockwise.scenarios.task import Tensors
from flockwise.world.motion import squared_norm
from flockwise.world.state import State

DISCOUNT = 0.99  # per step
ABSENT_COORDINATE = 1e12  # m; an agent that is not alive is moved there, far from every goal
# In arrival distances: where an uncovered goal's cost starts, and where it is half its maximum.
ZERO_COST_DISTANCE = 0.9
HALF_COST_DISTANCE = 1.1


class Assignment(AssignmentEpisodes):
    """Collision-free coverage of goals that any agent may take (`scenario=assignment`).

    A goal is covered while a live agent is within `arrival_distance`. Starts and goals are sampled, or read
    from the files `layout` and `goals`, and their numbers may differ. A policy observes its `velocity`, and
    in `nearest_goals` the offsets to its `sensed_goals` nearest goals, nearest first. The keyword arguments
    are the `scenario.*` settings.

    Raises:
        FlockwiseError: If a setting is unknown or invalid, an input file cannot be read, or a start is in
            collision.
    """

    name = "assignment"
    inputs = ("velocity", "nearest_goals", "crowd")
    baselines = ("centralized", "nearest_goal", "hungarian")
    requirements = ("safe_fraction", "coverage", "discounted_coverage")
    sampling_cost = 40

    def start_task(self, state: State) -> Tensors:
        """Return the goals, and their coverage at step 0."""
        zeros = state.positions.new_zeros(len(state.positions))
        return self._update_coverage(state, coverage_sum=zeros, discount=zeros + 1)

    def advance_task(self, state: State) -> Tensors:
        """Return `state.task` with the coverage of the new positions."""
        return self._update_coverage(state, state.task["coverage_sum"], DISCOUNT * state.task["discount"])

    def observe(self, state: State) -> Tensors:
        """Return each agent's `velocity`, in m/s, and the offsets to its `nearest_goals`, in metres."""
        goals = state.task["goals"]
        nearest_goals = select_points(goals, find_nearest_points(state.positions, goals, self.sensed_goals))
        offsets = nearest_goals - state.positions[:, :, None]
        return {"velocity": state.velocities, "nearest_goals": offsets.flatten(2)}

    @property
    def observation_sizes(self) -> dict[str, int]:
        """The size of each observation. With fewer than `sensed_goals` goals, the farthest is repeated."""
        return {"velocity": self.dimensions, "nearest_goals": self.sensed_goals * self.dimensions}

    def costs(self, state: State, actions: Tensor) -> Tensors:
        """Return the `cost` `[episodes]`: the fraction of uncovered goals, smoothed to have a gradient."""
        excess = torch.relu(state.task["agent_distances"] / self.arrival_distance - ZERO_COST_DISTANCE)
        goal_costs = 1 - 1 / (1 + (excess / (HALF_COST_DISTANCE - ZERO_COST_DISTANCE)).square())
        return {"cost": goal_costs.mean(1) / self.steps}

    def outcomes(self, state: State) -> Tensors:
        """Return the final `coverage`, and `discounted_coverage`, its mean with weights of 0.99 ** step."""
        return {
            "coverage": state.task["covered"].double().mean(1),
            "discounted_coverage": state.task["coverage_sum"] * (1 - DISCOUNT) / (1 - DISCOUNT**self.steps),
        }

    def targets(self, state: State) -> Tensors:
        """Return the `goals` `[episodes, goals, d]`, and the mask `covered` `[episodes, goals]`."""
        return {"goals": state.task["goals"], "covered": state.task["covered"]}

    def expert(self, state: State) -> Tensor:
        """Return the actions toward the matching of least total distance. Surplus agents stop."""
        goals = state.task["goals"]
        all_goals = torch.ones_like(state.task["covered"])
        matches, is_matched = match_points(state.positions, goals, _get_alive_mask(state), all_goals)
        offsets = is_matched[..., None] * (select_points(goals, matches) - state.positions).float()
        return self.compute_steering_action(state.velocities, self.compute_goal_velocity(offsets))

    def compute_shaping_loss(self, state: State) -> Tensor:
        """Return a scalar that pulls the agents to their optimal matches, and makes the surplus search."""
        losses = compute_agent_losses(state, _get_alive_mask(state), self.arrival_distance, self.max_speed)
        return losses.sum() / (state.task["covered"].numel() * self.steps)

    def _update_coverage(self, state: State, coverage_sum: Tensor, discount: Tensor) -> Tensors:
        """Return `state.task` with the coverage of `state`, which `coverage_sum` gains times `discount`."""
        goals = state.task["goals"]
        positions = state.positions.where(_get_alive_mask(state)[..., None], ABSENT_COORDINATE)
        offsets = select_points(positions, find_nearest_points(goals, positions, 1)[..., 0]) - goals
        covered = squared_norm(offsets.detach())[..., 0] <= self.arrival_distance**2
        return {
            **state.task,
            "agent_distances": compute_distances(offsets),
            "covered": covered,
            "coverage_sum": coverage_sum + discount * covered.double().mean(1),
            "discount": discount,
        }


def _get_alive_mask(state: State) -> Tensor:
    return torch.ones_like(state.velocities[..., 0], dtype=torch.bool) if state.alive is None else state.alive
