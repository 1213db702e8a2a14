"""The imitation loss and the two-stage training path agree with step-by-step inference."""

import pytest
import torch

import flockwise as fw
from flockwise.training.batches import ACTIONS_KEY
from flockwise.training.demonstrations import create_replay_override, label_step
from tests.support.controllers import build_test_controller, list_architectures

SIZE = {"agents": 30, "steps": 12}
SCENARIOS = {
    "flocking": fw.Flocking(**SIZE, radius=1.4, link_loss=0.2),
    "collision_with_faults": fw.Collision(
        **SIZE, dimensions=3, link_loss=0.2, latency=0.2, stagger=0.3, reboots=0.3, dropouts=0.3
    ),
}
TOLERANCE = {"atol": 2e-3, "rtol": 1e-3}


@pytest.mark.parametrize(
    ("scenario_name", "model"),
    [(name, model) for name, scenario in SCENARIOS.items() for model in list_architectures(scenario)],
)
@torch.no_grad()
def test_training_path_matches_step_by_step_inference(scenario_name, model):
    scenario = SCENARIOS[scenario_name]
    policy = build_test_controller(model, scenario)
    episodes = scenario.sample(2)
    actions, outputs, errors = [], [], []
    for step in fw.rollout(policy, episodes):
        alive = (
            torch.ones(len(step.output), dtype=bool)
            if step.state.alive is None
            else step.state.alive.flatten()
        )
        labels = scenario.limit_action(scenario.expert(step.state)).flatten(0, 1)
        actions.append(step.actions)
        outputs.append(step.output[alive])
        errors.append((step.output - labels) * alive[:, None])

    batch = episodes.to_tensors() | {ACTIONS_KEY: torch.stack(actions, dim=1)}
    loss = sum(fw.Cloning(window=5).losses(policy, batch))
    torch.testing.assert_close(loss, torch.cat(errors).square().mean(), **TOLERANCE)
    if stages := policy.stages():
        steps = fw.rollout(stages.collector, episodes, override=create_replay_override(batch))
        features = torch.cat([label_step(step)[0] for step in steps])
        torch.testing.assert_close(stages.readout(features), torch.cat(outputs), **TOLERANCE)
