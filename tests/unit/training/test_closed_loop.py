"""The variations and the loss of `ClosedLoop`."""

import pandas as pd
import torch

import flockwise as fw
from tests.support.tiny_plans import TINY_METHOD, TINY_SCENARIO

SCENARIO = fw.Mobile(**TINY_SCENARIO)
RANGES = {"agents": [5, 500], "link_loss": [0, [0.2, 0.4]], "launch": ["flying", "rest"], "degree": [1, 3]}
VARIED_METHOD = fw.ClosedLoop(**TINY_METHOD | {"episode_updates": 6}, variations=[{"steps": 7}, RANGES])


def test_batches_cycle_through_variations():
    assert VARIED_METHOD.sample_scenario(SCENARIO, 0, 2) == SCENARIO.replace(steps=7)
    agent_counts = [
        batch["positions"].shape[1]
        for batch in fw.SwarmDataModule(SCENARIO, VARIED_METHOD).train_dataloader()
    ]
    assert agent_counts == [VARIED_METHOD.sample_scenario(SCENARIO, 0, number).agents for number in range(6)]


def test_sampled_scenario_is_determined_by_seed():
    first, repeated, other = (VARIED_METHOD.sample_scenario(SCENARIO, seed, 1) for seed in (0, 0, 1))
    assert first == repeated != other


def test_sampled_settings_follow_their_ranges():
    table = pd.DataFrame(
        [VARIED_METHOD.sample_scenario(SCENARIO, 0, number).to_spec() for number in range(1, 800, 2)]
    )
    assert table["agents"].between(5, 500).all()
    assert 40 < table["agents"].median() < 62  # log-uniform
    assert set(table["degree"]) == {1, 2, 3}
    assert set(table["launch"]) == {"flying", "rest"}
    nonzero_losses = table["link_loss"][table["link_loss"] > 0]
    assert nonzero_losses.between(0.2, 0.4).all()
    assert 170 < len(nonzero_losses) < 230


def test_relative_loss_has_gradient_of_log_cost():
    policy = fw.Gnn().build(SCENARIO)
    batch = next(iter(fw.SwarmDataModule(SCENARIO, fw.ClosedLoop(**TINY_METHOD)).train_dataloader()))
    loss = next(fw.ClosedLoop().losses(policy, batch))
    relative_loss = next(fw.ClosedLoop(relative=True).losses(policy, batch))
    (gradient,) = torch.autograd.grad(loss, policy.filters[0].taps)
    (relative_gradient,) = torch.autograd.grad(relative_loss, policy.filters[0].taps)
    torch.testing.assert_close(relative_gradient, gradient / loss.detach())


def test_all_trainable_weights_receive_gradients():
    """DDP fails on a trainable weight without a gradient."""
    policy = fw.Gated(link_gates=False, momentum=False, readout_gates=False).build(SCENARIO)
    sum(step.cost().mean() for step in fw.rollout(policy, SCENARIO.sample(1))).backward()
    assert all(weight.grad is not None for weight in policy.parameters() if weight.requires_grad)
