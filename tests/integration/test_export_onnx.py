"""Unguarded ONNX exports, run as separate agents that share only beacons and messages."""

from itertools import cycle

import numpy as np
import pytest
import torch

import flockwise as fw
from tests.support.controllers import ARCHITECTURES, build_test_controller
from tests.support.exported_agents import assert_session_matches_simulator, export_unguarded, get_memory_size
from tests.support.paths import RELEASED_POLICIES
from tests.support.rollouts import COMBINED_CONDITIONS, CONDITIONS, apply_condition, use_torch_threads

SIZES = {"agents": 14, "steps": 25}
COLLISION = fw.Collision(**SIZES, graph="radius", radius=3, density=0.1, link_loss=0.25)
FLOCKING = fw.Flocking(**SIZES, radius=1.1, link_loss=0.25)
SCENARIOS = {
    "collision": COLLISION,
    "flocking": FLOCKING,
    "3-D collision": COLLISION.replace(dimensions=3, max_speed=1.2, density=0.02),
    "3-D flocking": FLOCKING.replace(dimensions=3, max_speed=1.2),
}
# A file fixes the dimensions and the limits. It must work under each of the other conditions.
RUNTIME_CONDITIONS = [condition for condition in CONDITIONS if condition not in ("3-D", "max_speed", "loss")]
# A trace takes seconds, so this is a covering set: each controller once, and each scenario at least once.
CASES = [
    *zip(cycle(["collision", "3-D collision"]), [*ARCHITECTURES, "consensus"]),
    ("collision", "age weighted"),
    ("3-D collision", "reading_consensus"),
    ("flocking", "gated"),
    ("3-D flocking", "local"),
]


class AgeWeightedPolicy(fw.Policy):
    """Steers toward the neighbours' readings, each weighted by the inverse of its age."""

    def __init__(self, scenario):
        super().__init__(scenario)
        self.message_size = scenario.dimensions
        self.gain = torch.nn.Parameter(torch.tensor(0.3))

    def forward(self, observation, inbox, memory):
        error = inbox.total((inbox.messages - inbox.own(observation.velocity)) / inbox.ages)
        return self.gain * error, memory, observation.reference


@pytest.mark.parametrize(("scenario_name", "controller_name"), CASES)
def test_exported_agents_match_simulator(scenario_name, controller_name):
    scenario = SCENARIOS[scenario_name]
    if controller_name == "age weighted":
        policy = AgeWeightedPolicy(scenario)
    else:
        policy = build_test_controller(controller_name, scenario)
    with use_torch_threads(1 if scenario.dimensions == 2 else 2):
        session = export_unguarded(policy)

    expected_names = {"memory", "offsets", "degrees", "received", "messages"}
    expected_names |= {"relative_velocities"} if scenario.name == "flocking" else {"velocity", "reference"}
    if scenario.max_speed:
        expected_names.add("velocity")
    if controller_name in ("age weighted", "adaptive"):
        expected_names.add("ages")
    assert {tensor.name for tensor in session.get_inputs()} == expected_names

    assert {0, 1, 3} <= assert_session_matches_simulator(policy, session)
    for condition in RUNTIME_CONDITIONS if scenario.dimensions == 2 else COMBINED_CONDITIONS:
        with use_torch_threads(2 if condition == "all" else 1):
            variant = apply_condition(condition, scenario.replace(steps=12))
            assert_session_matches_simulator(policy.with_scenario(variant), session)


@pytest.mark.parametrize("model", [fw.Grnn(taps=3), fw.Grnn(update="replace")], ids=["three taps", "replace"])
def test_exported_grnn_variant_matches_simulator(model):
    policy = model.build(apply_condition("all but rest", fw.Mobile(**SIZES)))
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in policy.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    assert_session_matches_simulator(policy, export_unguarded(policy))


def simulate_ring(session, message_size, speed, start_interval, agent_count=12):
    """Return the final speeds of agents on a ring that start `start_interval` steps apart.

    Each agent's initial velocity and constant reference are both `[speed, 0]`.
    """
    velocities = np.tile([speed, 0.0], (agent_count, 1))
    memories = np.zeros((agent_count, get_memory_size(session)))
    messages = np.zeros((agent_count, message_size))
    for step in range(300):
        previous_messages = messages.copy()
        started = [agent for agent in range(agent_count) if step >= agent * start_interval]
        neighbours = {
            agent: [other for other in started if (other - agent) % agent_count in (1, agent_count - 1)]
            for agent in started
        }
        for agent, senders in neighbours.items():
            inputs = {
                "velocity": velocities[agent],
                "reference": [speed, 0],
                "memory": memories[agent],
                "offsets": np.ones((len(senders), 2)),
                "degrees": [len(neighbours[sender]) for sender in senders],
                "messages": previous_messages[senders],
                "received": [step > sender * start_interval for sender in senders],
            }
            action, memories[agent], messages[agent] = session.run(
                None, {name: np.asarray(value, "f4") for name, value in inputs.items()}
            )
            velocities[agent] += 0.1 * action
    return np.linalg.norm(velocities, axis=1)


def test_staggered_start_reaches_same_speed_as_simultaneous_start():
    policy = fw.load_policy(RELEASED_POLICIES / "mobile.ckpt")
    session = export_unguarded(policy)
    for speed in 0.5, 12:
        staggered = simulate_ring(session, policy.message_size, speed, start_interval=3)
        simultaneous = simulate_ring(session, policy.message_size, speed, start_interval=0)
        np.testing.assert_allclose(staggered, simultaneous, atol=0.05, rtol=0.01)
