"""Closed-loop training of the residual GRNN."""

import torch

import flockwise as fw

UPDATE_COUNT = 100
BATCH_SIZE = 8


def compute_mean_cost(controller, episodes):
    return sum(step.cost() for step in fw.rollout(controller, episodes)).mean()


def test_short_training_approaches_consensus_cost():
    scenario = fw.Static(agents=30, steps=40)
    policy = fw.Grnn(width=32).build(scenario)  # a wider readout needs fewer updates
    optimizer = torch.optim.Adam(policy.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATE_COUNT)
    for update in range(UPDATE_COUNT):
        indices = range(BATCH_SIZE * update, BATCH_SIZE * (update + 1))
        optimizer.zero_grad()
        compute_mean_cost(policy, scenario.sample(indices, stream=fw.Stream.TRAINING)).backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
        optimizer.step()
        schedule.step()
    episodes = scenario.sample(50)
    consensus_cost = compute_mean_cost(fw.classical("consensus", scenario), episodes)
    assert compute_mean_cost(policy, episodes) < 1.3 * consensus_cost
