"""Locality and symmetry properties that every decentralized controller has, for any weights."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import torch

import flockwise as fw
from flockwise.network import network as network_module
from flockwise.network.channel import Broadcast, Channel
from flockwise.network.network import Network
from flockwise.ops.search import build_radius_graph
from tests.support.controllers import ARCHITECTURES, build_test_controller, list_architectures
from tests.support.rollouts import (
    CONDITIONS,
    PerturbedController,
    apply_condition,
    build_reference_network,
    collect_steps,
    replay_outputs,
    sample_test_episodes,
    use_torch_threads,
)

SIZES = {"agents": 30, "steps": 12}
SCENARIOS = {"collision": fw.Collision(**SIZES), "flocking": fw.Flocking(**SIZES, radius=1.4)}
PAIRS = [
    (scenario_name, controller_name)
    for scenario_name, scenario in SCENARIOS.items()
    for controller_name in [*scenario.baselines, *list_architectures(scenario)]
    if controller_name != "centralized"
]
# A policy with memory, a policy that shifts its messages, and a controller with variable-size messages.
REPRESENTATIVE_PAIRS = [("collision", "gated"), ("flocking", "deep gnn"), ("collision", "averaging")]
# A covering set: every pair under the combined conditions, and every condition once on its own.
CASES = [
    *((*pair, "all but rest", 1) for pair in PAIRS),
    *((*pair, "lab", 1) for pair in REPRESENTATIVE_PAIRS),
    *((*pair, "all", 2) for pair in REPRESENTATIVE_PAIRS),
    *((*pair, condition, 1) for pair, condition in zip(cycle(REPRESENTATIVE_PAIRS), CONDITIONS)),
]
FAULTS = {"link_loss": 0.2, "observation_noise": 0.01}


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, case)))
def case(request):
    """Yield a scenario and a controller's name, with torch set to the case's thread count."""
    scenario_name, name, condition, thread_count = request.param
    with use_torch_threads(thread_count):
        yield apply_condition(condition, SCENARIOS[scenario_name]), name


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-3)


def create_impulse(agents, impulse_step):
    """Return an input transform that adds 1 to the readings and velocity beacons of `agents` at one step."""

    def add_impulse(observation, network):
        if network.step != impulse_step:
            return observation, network
        change = torch.zeros(network.graph.nodes, 1)
        change[agents] = 1
        readings = {name: value + change for name, value in vars(observation).items() if value is not None}
        beacons = dict(network.beacons)
        if "relative_velocities" in beacons:
            beacons["relative_velocities"] = beacons["relative_velocities"] + change
        return fw.Observation(**readings), replace(network, beacons=beacons)

    return add_impulse


def compute_reachability(radio, source, impulse_step, has_velocity_beacon):
    """Return [steps, agents]: the agents that an impulse at `source` and `impulse_step` can have affected."""
    is_reachable = np.zeros((len(radio.links), len(radio.links[0])), bool)
    is_reachable[impulse_step, source] = True
    if has_velocity_beacon:
        is_reachable[impulse_step, radio.get_neighbours(source, impulse_step)] = True
    for step in range(impulse_step + 1, len(is_reachable)):
        for agent in range(is_reachable.shape[1]):
            is_in_memory = is_reachable[step - 1, agent] and not radio.faults.is_first_step(agent, step)
            is_in_message = any(
                is_reachable[send_step, sender] for sender, send_step in radio.get_arrivals(agent, step)
            )
            is_reachable[step, agent] = is_in_memory or is_in_message
    return is_reachable


def test_information_propagates_only_through_messages(case):
    scenario, name = case
    scenario = scenario.replace(agents=80)
    # Only a beacon with a relative velocity affects the neighbours in the same step.
    has_velocity_beacon = "relative_velocities" in scenario.beacon
    if not has_velocity_beacon:
        scenario = scenario.replace(degree=3, density=0.5)  # so that links change
    steps = collect_steps("local", scenario, 1)
    radio = build_reference_network(scenario, steps)
    alive = np.array([radio.faults.is_alive(step) for step in range(scenario.steps)])
    # The first agent that has neighbours from its first step on, and neither reboots nor drops out.
    source = next(
        agent
        for agent, first_step in enumerate(radio.faults.start_step)
        if min(radio.faults.reboot_step[agent], radio.faults.dropout_step[agent]) > scenario.steps
        and all(links[agent].any() for links in radio.links[first_step:])
    )
    controller = build_test_controller(name, scenario)
    baseline_outputs = replay_outputs(controller, steps)
    for age in (0, 3):
        impulse_step = radio.faults.start_step[source] + age
        perturbed_outputs = replay_outputs(
            PerturbedController(controller, create_impulse(source, impulse_step)), steps
        )
        is_changed = (perturbed_outputs != baseline_outputs).any(-1).numpy() & alive
        is_reachable = compute_reachability(radio, source, impulse_step, has_velocity_beacon)
        assert not is_reachable[impulse_step + 2].all()
        assert not (is_changed & ~is_reachable).any()
        has_no_messages = (scenario.name, name) == ("collision", "local")
        is_ignored = name == "flooding" and age > 0  # it transmits only first readings
        assert np.delete(is_changed, source, 1).any() != (has_no_messages or is_ignored)


@pytest.mark.parametrize("name", ["flooding", *ARCHITECTURES])
def test_reboot_clears_memory(name):
    # Every message is lost, so none can restore the memory.
    scenario = SCENARIOS["collision"].replace(reboots=1, link_loss=1)
    steps = collect_steps("local", scenario, 1)
    controller = build_test_controller(name, scenario)
    perturbed_outputs = replay_outputs(PerturbedController(controller, create_impulse(slice(None), 0)), steps)
    is_changed = (perturbed_outputs != replay_outputs(controller, steps)).any(-1)
    is_rebooted = torch.arange(scenario.steps)[:, None] >= steps[0].state.lifecycle.reboot_step
    assert is_changed[0].all()
    assert is_rebooted[-1].all()
    assert not (is_changed & is_rebooted).any()


def test_filter_impulse_reaches_hop_k_at_step_k():
    policy = fw.Filter(taps=5).build(fw.Static(agents=8))
    positions = torch.stack([torch.arange(8.0), torch.zeros(8)], 1)[None]
    graph = build_radius_graph(positions, 1.0)
    channel = Channel()
    memory = None
    for step in range(7):
        impulse = torch.zeros(8, 2)
        impulse[0] = step == 0
        network = Network(graph, step, channel, {"offsets": positions})
        action, memory = policy.act(fw.Observation(impulse, impulse), network, memory)
        channel = channel.add_broadcast(Broadcast(policy.get_messages(memory), graph.degrees, None))
        reached_agents = action.abs().sum(1).nonzero().flatten().tolist()
        assert reached_agents[-1:] == ([step] if step < 5 else [])


def test_actions_are_permutation_equivariant(case):
    scenario, name = case
    controller = build_test_controller(name, scenario)
    episodes = scenario.sample(2)
    order = torch.randperm(scenario.agents, generator=torch.Generator().manual_seed(0))
    fields = {field: getattr(episodes, field) for field in ("positions", "velocities", "biases")}
    permuted_fields = {field: value[:, order] for field, value in fields.items() if value is not None}

    class PermutedEpisodes(fw.Episodes):
        agent_keys = episodes.agent_keys[:, order]  # each agent keeps its own faults

    permuted = PermutedEpisodes.from_tensors(episodes.to_tensors() | permuted_fields)
    assert_close(
        fw.simulate(controller, permuted).actions, fw.simulate(controller, episodes).actions[:, :, order]
    )


def test_actions_are_invariant_to_large_translation(case):
    scenario, name = case
    controller = build_test_controller(name, scenario)
    episodes = scenario.sample(2)
    shift = torch.tensor([4e6, -9e6, 2e6])[: scenario.dimensions]
    original = fw.simulate(controller, episodes)
    translated = fw.simulate(controller, replace(episodes, positions=episodes.positions + shift))
    assert_close(translated.actions, original.actions)
    assert_close(translated.positions - shift, original.positions)


def test_batch_matches_single_episodes_and_agent_blocks(case, monkeypatch):
    scenario, name = case
    controller = build_test_controller(name, scenario.replace(**FAULTS))
    batched = fw.simulate(controller, 3)
    with use_torch_threads(1):
        trajectories = [fw.simulate(controller, [index]) for index in range(3)]
    assert_close(torch.cat([trajectory.actions for trajectory in trajectories]), batched.actions)
    assert_close(torch.cat([trajectory.cost for trajectory in trajectories]), batched.cost)

    monkeypatch.setattr(network_module, "BLOCK_NODES", 39)
    blocked_steps = list(fw.rollout(controller, sample_test_episodes(scenario, 3)))
    assert len(blocked_steps[0].network.split_nodes()) == 3
    assert_close(torch.stack([step.actions for step in blocked_steps], 1), batched.actions)


@pytest.mark.parametrize("name", [*fw.Collision.baselines, *ARCHITECTURES])
def test_actions_are_independent_of_thread_count(name):
    controller = build_test_controller(name, apply_condition("all but rest", SCENARIOS["collision"]))
    with use_torch_threads(1):
        expected = fw.simulate(controller, 2)
    with use_torch_threads(2):
        assert_close(fw.simulate(controller, 2).actions, expected.actions)


@pytest.mark.parametrize("name", ["consensus", "flooding", "gated"])
def test_replaying_recorded_actions_reproduces_outputs(name):
    scenario = apply_condition("all but rest", SCENARIOS["collision"])
    controller = build_test_controller(name, scenario)
    steps = list(fw.rollout(controller, scenario.sample(2)))
    assert torch.equal(replay_outputs(controller, steps), torch.stack([step.output for step in steps]))


def test_override_replaces_controller_actions():
    scenario = apply_condition("all but rest", SCENARIOS["collision"])
    episodes = scenario.sample(2)
    expert_steps = collect_steps("centralized", scenario, episodes)
    overridden_steps = fw.rollout(
        build_test_controller("gated", scenario), episodes, override=lambda state, _: scenario.expert(state)
    )
    for actual, expected in zip(overridden_steps, expert_steps, strict=True):
        assert torch.equal(actual.state.positions, expected.state.positions)
        assert torch.equal(actual.actions, expected.actions)
        assert not torch.equal(actual.output, expected.output)


ROTATIONS = {
    2: torch.tensor([[3, 4], [-4, 3]], dtype=torch.float64) / 5,
    3: torch.tensor([[2, -1, 2], [2, 2, -1], [-1, 2, 2]], dtype=torch.float64) / 3,
}


@pytest.mark.parametrize("condition", ["lab", "all but rest"])
@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_gated_policy_is_rotation_equivariant(scenario_name, condition):
    scenario = apply_condition(condition, SCENARIOS[scenario_name]).replace(limit="norm")
    policy = build_test_controller("gated", scenario)
    episodes = scenario.sample(2)
    rotation = ROTATIONS[scenario.dimensions]
    fields = {field: getattr(episodes, field) for field in ("positions", "velocities", "biases", "course")}
    rotated = replace(
        episodes,
        **{field: value @ rotation.to(value) for field, value in fields.items() if value is not None},
    )
    assert_close(
        fw.simulate(policy, rotated).actions, fw.simulate(policy, episodes).actions @ rotation.float()
    )


def compute_shift_matrix(shift_kind, episode_count):
    """Return the adjacency matrix of static swarms, and their shift operator as a matrix."""
    scenario = fw.Static(agents=30)
    nodes = episode_count * scenario.agents
    state = scenario.reset(scenario.sample(episode_count))
    channel = scenario.world.create_channel().add_broadcast(
        Broadcast(torch.eye(nodes), state.graph.degrees, None)
    )
    shift, sent = scenario.world.create_network(state, channel).build_inbox(nodes).shift(shift_kind)
    return torch.tensor(state.graph.to_scipy().toarray()).float(), shift(sent)


def test_spectral_shift_divides_by_largest_eigenvalue_per_episode():
    links, actual = compute_shift_matrix("spectral", episode_count=2)
    blocks = [block / torch.linalg.eigvalsh(block)[-1] for block in (links[:30, :30], links[30:, 30:])]
    assert_close(actual, torch.block_diag(*blocks))
    policy = fw.Gnn(shift="spectral").build(fw.Static(agents=30, steps=3))
    assert "global information" in fw.evaluate(policy, 1).controller


def test_default_shift_is_normalized_adjacency():
    links, actual = compute_shift_matrix(fw.Gnn().shift, episode_count=1)
    inverse_root_degrees = links.sum(1).rsqrt().diag()
    assert_close(actual, inverse_root_degrees @ links @ inverse_root_degrees)


def test_mean_shift_averages_over_neighbours():
    links, actual = compute_shift_matrix("mean", episode_count=1)
    assert_close(actual, links / links.sum(1, keepdim=True))
