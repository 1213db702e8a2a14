"""The experiments for questions 4.2 (graph stability) and 5.1 (symmetries of the position feature)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flockwise.controllers.base import Controller
from flockwise.controllers.policies.gnn import GnnPolicy
from flockwise.controllers.policies.graph_filter import compute_diffusion_sequence
from flockwise.network.network import Network
from flockwise.ops.graph import Graph
from flockwise.scenarios.features import MASS_UNIT, compute_feature
from flockwise.simulation.recording import simulate
from flockwise.simulation.rollout import rollout
from flockwise.world.episodes import Episodes, Stream
from flockwise.world.state import State

TRANSLATION_METRES = (1000, -500)
SYMMETRY_EPISODES = 10


class EdgeTurnover(NamedTuple):
    """How fast the communication graph changes."""

    per_step: float
    """The mean fraction of a step's edges that were absent in the previous step."""
    overall: float
    """The fraction of the last step's edges that were absent in the first step."""


class SymmetryErrors(NamedTuple):
    """The mean change of an action, in m/s², under two transformations of the initial state."""

    translation: float
    permutation: float


@torch.no_grad()
def measure_edge_turnover(controller: Controller, episode_count: int, seed: int) -> EdgeTurnover:
    """Return the edge turnover in `episode_count` test episodes of `controller`."""
    steps = rollout(controller, controller.scenario.sample(episode_count, seed, Stream.TEST))
    first_edges = previous_edges = _encode_edges(next(steps).network.graph)
    fractions = []
    for step in steps:
        edges = _encode_edges(step.network.graph)
        fractions.append(_compute_new_fraction(edges, previous_edges))
        previous_edges = edges
    return EdgeTurnover(float(np.mean(fractions)), _compute_new_fraction(previous_edges, first_edges))


def _encode_edges(graph: Graph) -> Tensor:
    """Return one integer for each edge of `graph` that identifies its receiver and sender."""
    return graph.receivers * graph.nodes + graph.senders


def _compute_new_fraction(edges: Tensor, earlier_edges: Tensor) -> float:
    return 1 - torch.isin(edges, earlier_edges).float().mean().item()


def _compute_first_neighbour_offset(mass: Tensor, positions: Tensor, graph: Graph) -> Tensor:
    """Return each agent's offset [agents, d] from its lowest-index neighbour in `graph`, in `MASS_UNIT`."""
    first = torch.full((graph.nodes,), graph.nodes).scatter_reduce(0, graph.receivers, graph.senders, "amin")
    return (positions - positions[first]) / MASS_UNIT


POSITION_FEATURES = {
    "relative, summed over neighbours (31)": lambda mass, positions, graph: mass,
    "absolute position": lambda mass, positions, graph: positions / MASS_UNIT,
    "relative, to the lowest-numbered neighbour": _compute_first_neighbour_offset,
}


class PositionFeatureAblation(Controller):
    """`policy` with its last input, the relative mass, replaced by `POSITION_FEATURES[feature_name]`.

    It reads the global state, so it is not a decentralized controller.
    """

    sees_state = True
    label = "ablation"

    def __init__(self, policy: GnnPolicy, feature_name: str) -> None:
        self.scenario = policy.scenario
        self.policy = policy
        self._compute_position_feature = POSITION_FEATURES[feature_name]

    def act(self, observation: State, network: Network, memory: Any) -> tuple[Tensor, Tensor]:
        """Return the actions of `policy` on the modified inputs, and the message as the new memory."""
        stages = self.policy.stages()
        assert stages
        inbox = network.build_inbox(self.policy.message_size)
        local_observation = self.scenario.compute_observation(observation)
        *other_inputs, mass = (
            compute_feature(name, local_observation, inbox).T for name in self.policy.inputs
        )
        replacement = self._compute_position_feature(mass, observation.positions.flatten(0, 1), network.graph)
        signal = torch.cat([*other_inputs, replacement.float()], 1)
        sequence, message = compute_diffusion_sequence(signal, *inbox.shift(self.policy.settings.shift))
        return stages.readout(sequence), message

    def get_messages(self, memory: Tensor) -> Tensor:
        """Return `memory`, which is the message."""
        return memory


def measure_symmetry_errors(policy: GnnPolicy, seed: int) -> dict[str, SymmetryErrors]:
    """Return the symmetry errors of `policy` with each of `POSITION_FEATURES` as its position input."""
    episodes = policy.scenario.sample(SYMMETRY_EPISODES, seed, Stream.TEST)
    assert episodes.biases is not None
    permutation = torch.from_numpy(np.random.default_rng(seed).permutation(policy.scenario.agents))
    translated = replace(episodes, positions=episodes.positions + torch.tensor(TRANSLATION_METRES))
    permuted = replace(
        episodes,
        positions=episodes.positions[:, permutation],
        velocities=episodes.velocities[:, permutation],
        biases=episodes.biases[:, permutation],
    )
    errors = {}
    for feature_name in POSITION_FEATURES:
        controller = PositionFeatureAblation(policy, feature_name)
        actions = _simulate_actions(controller, episodes)
        errors[feature_name] = SymmetryErrors(
            _compute_mean_distance(_simulate_actions(controller, translated), actions),
            _compute_mean_distance(_simulate_actions(controller, permuted), actions[:, :, permutation]),
        )
    return errors


def _simulate_actions(controller: Controller, episodes: Episodes) -> Tensor:
    actions = simulate(controller, episodes).actions
    assert actions is not None
    return actions


def _compute_mean_distance(actual: Tensor, expected: Tensor) -> float:
    return (actual - expected).norm(dim=-1).mean().item()
