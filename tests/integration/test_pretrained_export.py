"""The ONNX export of `pretrained:mobile` recovers from faults, in an independent NumPy simulation."""

from typing import NamedTuple

import numpy as np
import pytest

import flockwise as fw
from tests.support.exported_agents import export_unguarded

pytestmark = pytest.mark.xdist_group("exported mobile")

AGENT_COUNT = 12
NEIGHBOURS = [[(agent + hop) % AGENT_COUNT for hop in (-2, -1, 1, 2)] for agent in range(AGENT_COUNT)]
SAMPLE_TIME = 0.1
LINK_LOSS = 0.3


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "agent.onnx"
    return export_unguarded(fw.load_policy("pretrained:mobile", fw.Mobile(agents=AGENT_COUNT)), path)


class Faults(NamedTuple):
    """The step of each start, reboot and dropout, by agent."""

    start_steps: np.ndarray
    reboot_steps: dict[int, int]
    dropout_steps: dict[int, int]


def simulate_ring(session, references, velocities, faults, step_count, rng):
    """Return the velocities [steps, agents, 2] of a ring lattice with latency, link loss and `faults`."""
    start_steps, reboot_steps, dropout_steps = faults
    sizes = {tensor.name: tensor.shape[-1] for tensor in session.get_inputs()}
    memories = np.zeros((AGENT_COUNT, sizes["memory"]))
    empty_message = np.zeros(sizes["messages"])
    delays = rng.integers(0, 3, (AGENT_COUNT, AGENT_COUNT))
    messages = {}  # by sender and step
    frames = []
    for step in range(step_count):
        alive = {
            agent
            for agent in range(AGENT_COUNT)
            if start_steps[agent] <= step < dropout_steps.get(agent, np.inf)
        }
        velocities = velocities.copy()
        for agent in sorted(alive):
            if reboot_steps.get(agent) == step:
                memories[agent] = 0
            senders = [sender for sender in NEIGHBOURS[agent] if sender in alive]
            keys = [(sender, step - 1 - delays[agent, sender]) for sender in senders]
            inbox = [messages.get(key, empty_message) for key in keys]
            inputs = {
                "velocity": velocities[agent],
                "reference": references[agent],
                "memory": memories[agent],
                "offsets": np.full((len(senders), 2), 10),
                "degrees": [len(alive.intersection(NEIGHBOURS[sender])) for sender in senders],
                "messages": np.reshape(inbox, (len(senders), sizes["messages"])),
                "received": [key in messages and rng.random() >= LINK_LOSS for key in keys],
                "ages": 1 + delays[agent, senders],
            }
            action, memories[agent], messages[agent, step] = session.run(
                None, {name: np.asarray(value, np.float32) for name, value in inputs.items()}
            )
            velocities[agent] += SAMPLE_TIME * action
        frames.append(velocities)
    return np.array(frames)


def test_velocities_converge_to_mean_reference_within_30_seconds_of_last_fault(session):
    """Two dropouts weaken the ring's connectivity, so this is harder than the documented swarms."""
    rng = np.random.default_rng(0)
    references, velocities = rng.normal(3, 3.2, (AGENT_COUNT, 2)), rng.normal(3, 0.8, (AGENT_COUNT, 2))
    faults = Faults(rng.integers(0, 50, AGENT_COUNT), {2: 80, 7: 140}, {0: 100, 5: 150})
    frames = simulate_ring(session, references, velocities, faults, 150 + round(30 / SAMPLE_TIME), rng)
    alive = np.delete(np.arange(AGENT_COUNT), list(faults.dropout_steps))
    assert np.linalg.norm(frames[-1, alive] - references[alive].mean(0), axis=1).max() < 0.3


@pytest.mark.parametrize("speed", [0.5, 12, 30])
def test_equilibrium_is_preserved_through_staggered_starts_and_reboot(session, speed):
    rng = np.random.default_rng(0)
    references = np.tile([0.6 * speed, -0.8 * speed], (AGENT_COUNT, 1))
    faults = Faults(3 * rng.permutation(AGENT_COUNT), {3: 45}, {})
    frames = simulate_ring(session, references, references, faults, 70, rng)
    assert np.linalg.norm(frames - references, axis=2).max() < 0.01
