"""Speed limits, sensor noise, graph updates and the reproducibility of faults."""

import numpy as np
import pytest
import torch

import flockwise as fw
from tests.support import reference
from tests.support.controllers import build_test_controller
from tests.support.rollouts import (
    COMPLETE_GRAPH,
    apply_condition,
    build_reference_settings,
    collect_steps,
    compute_mean_norm,
    tabulate_links,
)


@pytest.mark.parametrize("limit", ["norm", "axis"])
def test_speed_starts_at_zero_and_saturates_at_max_speed(limit):
    scenario = fw.Mobile(agents=20, steps=20, launch="rest", max_speed=1.5, limit=limit)
    velocities = fw.simulate(fw.classical("local", scenario), 2).velocities
    speeds = velocities.norm(dim=-1) if limit == "norm" else velocities.abs()
    assert not speeds[:, 0].any()
    assert speeds.max().item() == pytest.approx(1.5, abs=1e-5)


def test_observation_noise_is_white_and_does_not_change_cost():
    exact, noisy = (
        collect_steps("centralized", fw.Mobile(observation_noise=noise, steps=5), 20) for noise in (0, 0.5)
    )
    assert torch.equal(exact[-1].cost(), noisy[-1].cost())
    errors = [
        noisy[3].observation.velocity - exact[3].observation.velocity,
        noisy[4].observation.velocity - exact[4].observation.velocity,
        noisy[4].observation.reference - exact[4].observation.reference,
        (noisy[4].network.build_inbox().offsets - exact[4].network.build_inbox().offsets)[:2000],
    ]
    assert [compute_mean_norm(error) for error in errors] == pytest.approx([0.5] * 4, rel=0.05)
    assert (torch.cat(errors, 1).T.corrcoef() - torch.eye(8)).abs().max() < 0.08


def test_graph_is_rebuilt_at_multiples_of_rebuild_every():
    scenario = fw.Mobile(rebuild_every=4, steps=30, density=0.5)
    steps = collect_steps("local", scenario, 1)
    for index, step in enumerate(steps):
        expected = scenario.world.build_graph(steps[index // 4 * 4].state.positions)
        assert torch.equal(step.network.graph.senders, expected.senders)


def test_graph_between_rebuilds_links_live_agents_at_last_rebuild_positions():
    scenario = fw.Mobile(agents=20, steps=12, rebuild_every=5, dropouts=0.5, density=0.5)
    settings = build_reference_settings(scenario)
    steps = collect_steps("local", scenario, 1)
    for index, step in enumerate(steps):
        positions = steps[index // 5 * 5].state.positions[0].numpy()
        expected = reference.build_adjacency(settings, positions, step.state.alive[0].numpy())
        assert np.array_equal(step.state.graph.to_scipy().toarray(), expected)


def test_agent_that_starts_between_rebuilds_is_linked():
    scenario = fw.Mobile(agents=10, steps=6, stagger=0.3, rebuild_every=100)
    first, *_, last = collect_steps("local", scenario, scenario.sample(2))
    assert not len(first.state.graph.senders)
    assert torch.equal(last.state.graph.senders, scenario.world.build_graph(first.state.positions).senders)


def test_faults_are_identical_for_all_controllers():
    scenario = apply_condition("all", fw.Mobile(agents=10, steps=16, **COMPLETE_GRAPH))

    def record_faults(name):
        steps = list(fw.rollout(build_test_controller(name, scenario), scenario.sample(2)))
        return [
            [step.state.alive.tolist() for step in steps],
            [step.network.starting.tolist() for step in steps],
            [tabulate_links(step, "received").tolist() for step in steps],
            [tabulate_links(step, "ages").tolist() for step in steps],
        ]

    expected = record_faults("gated")
    for name in scenario.baselines:
        assert record_faults(name) == expected, name


def test_replay_of_saved_trajectory_reproduces_faults():
    scenario = apply_condition("all but rest", fw.Collision(agents=10, steps=16, density=0.02, grace_time=0))
    controller = fw.classical("consensus", scenario)
    fw.simulate(controller, 2, seed=5).save("trajectory.npz")
    saved = fw.Trajectory.load("trajectory.npz")
    replayed = fw.simulate(controller, saved.start(scenario))
    assert torch.equal(replayed.alive, saved.alive)
    torch.testing.assert_close(replayed.actions, saved.actions, atol=1e-4, rtol=0)
