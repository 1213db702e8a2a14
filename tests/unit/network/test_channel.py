"""Packet loss and latency, as the inbox reports them."""

import numpy as np
import pytest
import torch

import flockwise as fw
from flockwise.network.channel import Broadcast
from tests.support import reference
from tests.support.rollouts import (
    COMPLETE_GRAPH,
    apply_condition,
    build_reference_settings,
    collect_steps,
    extract_faults,
    tabulate_links,
)
from tests.support.sample_statistics import assert_uncorrelated, assert_uniform


def stack_links(steps, name):
    return np.stack([tabulate_links(step, name) for step in steps])


def test_link_loss_is_independent_across_directions_steps_and_controllers():
    scenario = fw.Static(link_loss=0.3, steps=30)
    steps = collect_steps("local", scenario)
    received = stack_links(steps, "received")
    assert np.array_equal(received, stack_links(collect_steps("consensus", scenario), "received"))
    assert not received[0].any()
    received = received[1:]
    link_count = len(steps[0].network.graph.senders)
    assert received.sum() / (29 * link_count) == pytest.approx(0.7, abs=0.015)
    assert (received * received.mT).sum() / (29 * link_count) == pytest.approx(0.49, abs=0.02)
    assert (received[1:] * received[:-1]).sum() / (28 * link_count) == pytest.approx(0.49, abs=0.02)


def test_link_loss_drops_messages_but_not_beacons():
    def build_last_inbox(link_loss):
        scenario = fw.Mobile(link_loss=link_loss, steps=6)
        state = collect_steps("local", scenario)[-1].state
        broadcast = Broadcast(torch.ones(200, 3), state.graph.degrees, None)
        channel = scenario.world.create_channel().add_broadcast(broadcast)
        return scenario.world.create_network(state, channel).build_inbox(3)

    lossless, lossy = build_last_inbox(0), build_last_inbox(1)
    assert lossless.messages.all()
    assert not lossy.messages.any()
    assert torch.equal(lossless.offsets, lossy.offsets)
    assert torch.equal(lossless.sender_degrees, lossy.sender_degrees)


def test_averaging_equals_local_controller_when_all_messages_are_lost():
    scenario = fw.Mobile(link_loss=1, steps=8)
    averaging, local = (fw.simulate(fw.classical(name, scenario)) for name in ("averaging", "local"))
    assert torch.equal(averaging.actions, local.actions)


@pytest.mark.parametrize(("latency", "max_delay"), [(0.09, 0), (0.3, 3), (0.58, 5)])
def test_max_delay_is_latency_rounded_down_to_steps(latency, max_delay):
    scenario = fw.Static(agents=20, steps=8, latency=latency, **COMPLETE_GRAPH)
    ages = collect_steps("local", scenario, 1)[-1].network.build_inbox().ages
    assert ages.unique().tolist() == list(range(1, max_delay + 2))


def test_delays_are_uniform_constant_and_independent_across_links_and_episodes():
    scenario = fw.Mobile(agents=60, steps=8, latency=0.3, link_loss=0.3, **COMPLETE_GRAPH)
    ages = stack_links(collect_steps("local", scenario.replace(link_loss=0)), "ages")
    assert (ages[4:] == ages[-1]).all()
    delays, other_episode_delays = ages[-1] - 1
    assert_uniform(delays[~np.eye(60, dtype=bool)], range(4))
    received = tabulate_links(collect_steps("local", scenario)[-1], "received")[0]
    matrices = [
        delays,
        delays.T,
        other_episode_delays,
        np.roll(delays, 1, 1),
        np.roll(delays, -1, 0),
        received,
    ]
    assert_uncorrelated(*(matrix[np.triu_indices(60, 2)] for matrix in matrices))


@pytest.mark.parametrize("condition", ["latency", "stagger", "all but rest"])
def test_inbox_received_ages_and_sender_degrees_match_reference(condition):
    scenario = apply_condition(condition, fw.Mobile(agents=10, steps=16, density=3, grace_time=0))
    settings = build_reference_settings(scenario)
    steps = collect_steps("local", scenario, 4)
    received, ages, degrees = (stack_links(steps, name) for name in ("received", "ages", "sender_degrees"))
    for episode, faults in enumerate(extract_faults(scenario, steps[0].state.episodes)):
        expected = reference.Rollout(settings, faults, None)
        for index, step in enumerate(steps):
            positions = step.state.positions[episode].numpy()
            links = reference.build_adjacency(settings, positions, faults.is_alive(index))
            expected.links.append(links)
            expected_received = np.zeros_like(links)
            for agent in range(scenario.agents):
                expected_received[agent, [sender for sender, _ in expected.get_arrivals(agent, index)]] = True
            assert np.array_equal(received[index, episode], expected_received)
            assert np.array_equal(ages[index, episode], links * expected.compute_ages(index))
            for agent, sender in np.argwhere(links & (faults.delays <= index)):
                assert degrees[index, episode, agent, sender] == expected.get_received_degree(
                    agent, sender, index
                )
