"""A custom policy uses obstacle detections through the public API only."""

import torch

import flockwise as fw


class PotentialField(fw.Policy):
    """Attraction to the goal, plus repulsion from each obstacle detection."""

    message_size = 0

    def __init__(self, scenario: fw.Task, repulsion_gain: float):
        super().__init__(scenario)
        self.repulsion_gain = torch.nn.Parameter(torch.tensor(repulsion_gain))

    def forward(self, observation: fw.Observation, inbox: fw.Inbox, memory: torch.Tensor):
        obstacles: fw.Detections = observation.obstacles
        squared_distances = obstacles.offsets.square().sum(1, keepdim=True).clamp_min(1e-6)
        repulsion = -obstacles.total(obstacles.offsets / squared_distances)
        action = 2 * observation.goal - 4 * observation.velocity + self.repulsion_gain * repulsion
        return action, memory, action[:, :0]


def create_scenario(**overrides):
    return fw.Navigation(**{"agents": 8, "side": 2.5, "steps": 80, "guard": False} | overrides)


def test_step_exposes_public_types():
    scenario = create_scenario()
    step = next(fw.rollout(PotentialField(scenario, 1.0), scenario.sample(2)))
    assert isinstance(step.observation.obstacles, fw.Detections)
    assert isinstance(step.network, fw.Network)
    assert isinstance(step.network.build_inbox(), fw.Inbox)
    assert isinstance(step.state.graph, fw.Graph)


def test_custom_policy_avoids_obstacles_using_detections():
    with_repulsion, without_repulsion = (
        fw.evaluate(PotentialField(create_scenario(), gain), 4).figures() for gain in (1.0, 0.0)
    )
    assert with_repulsion["hit_obstacle_fraction"] == 0
    assert without_repulsion["hit_obstacle_fraction"] > 0.1


def test_custom_policy_gives_same_actions_with_padded_detections(traced_graphs):
    policy = PotentialField(create_scenario(steps=5), 1.0)
    traced, eager = (fw.simulate(policy, 2, compile=compile) for compile in (True, False))
    assert traced_graphs
    torch.testing.assert_close(traced.actions, eager.actions, atol=1e-4, rtol=0)
