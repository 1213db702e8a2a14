"""Success rates, safety, training and comparison of policies for navigation."""

from dataclasses import replace

import pytest
import torch

import flockwise as fw
from benchmarks.navigation_scenarios import ALL_SCENARIOS
from flockwise.tracking.store import Store
from tests.support.controllers import build_test_controller
from tests.support.obstacle_maps import write_table
from tests.support.tiny_plans import TINY_METHOD, create_tiny_plan

NAVIGATOR = "pretrained:navigation"
DENSE_SCENARIO = fw.Navigation(agents=12, side=1.5, obstacles=2, steps=40)


# A subset of the docs' test episodes. All horizons but the door's are shorter than in the docs.
@pytest.mark.parametrize(
    ("scenario_name", "episode_count", "step_count", "min_success_fraction"),
    [
        ("clutter", 8, 350, 0.99),
        ("crowd, `rays=32`", 2, 400, 0.99),
        ("256 agents in a 2 m cube", 1, 160, 0.99),
        ("circle", 2, 350, 1),
        ("door", 8, 1024, 0.99),
        ("room", 8, 650, 0.98),
    ],
)
def test_pretrained_navigator_reaches_goals_without_collisions(
    scenario_name, episode_count, step_count, min_success_fraction
):
    policy = fw.load_policy(NAVIGATOR, ALL_SCENARIOS[scenario_name].replace(steps=step_count))
    metrics = fw.evaluate(policy, episode_count, seed=1).figures()
    assert metrics["collided_fraction"] == 0
    assert metrics["success_fraction"] >= min_success_fraction


def test_navigator_escapes_concave_obstacle_where_direct_controller_fails(tmp_path):
    walls = (1, 0, 0.1, 1), (0.7, 0.45, 0.7, 0.1), (0.7, -0.45, 0.7, 0.1)
    scenario = fw.Navigation(
        layout=write_table(tmp_path / "start.csv", "x,y", (0, 0)),
        goals=write_table(tmp_path / "goal.csv", "x,y", (2, 0)),
        map=write_table(tmp_path / "walls.csv", "x,y,size_x,size_y", *walls),
        steps=450,
        routing=False,
    )
    assert fw.evaluate(fw.load_policy(NAVIGATOR, scenario), 1).figures()["success_fraction"] == 1
    assert fw.evaluate(fw.classical("direct", scenario), 1).figures()["success_fraction"] == 0


@pytest.mark.parametrize("model_name", ["gnn", "grnn", "gated", "conv"])
def test_guard_prevents_collisions_of_untrained_policy(model_name):
    collided_fractions = {}
    for has_guard in (False, True):
        policy = build_test_controller(model_name, DENSE_SCENARIO.replace(guard=has_guard))
        for weight in policy.parameters():  # large enough for the policy to cause collisions
            weight.data += 0.3 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
        collided_fractions[has_guard] = fw.evaluate(policy, 2).figures()["collided_fraction"]
    assert collided_fractions[False] > 0
    assert collided_fractions[True] == 0


def test_training_in_2d_and_3d_updates_all_weights_and_logs_navigation_metrics(store, no_plots):
    method = fw.ClosedLoop(**TINY_METHOD, window=20, variations=({}, {"dimensions": 3}))
    result = fw.train(
        replace(create_tiny_plan(), scenario=DENSE_SCENARIO, model=fw.Navigator(), method=method)
    )
    trained_weights = fw.load_checkpoint(result.folder / "last.ckpt").weights
    for name, initial_weight in fw.Navigator().build(DENSE_SCENARIO).state_dict().items():
        assert not torch.equal(initial_weight[..., -1], trained_weights[name][..., -1]), name
    metrics = Store().get_run(result.run_id).fetch_snapshot().data.metrics
    assert {"val/success_fraction", "val/arrival_time"} <= metrics.keys()


def test_compare_scales_area_with_agent_count():
    scenario = fw.Navigation(steps=10)
    policies = {"pretrained": fw.load_policy(NAVIGATOR, scenario)}
    comparison = fw.compare(policies, scenario=scenario, episodes=2, sizes=[512])
    assert 512 in set(comparison.scaling["agents"])
    scaled_scenario = scenario.with_agents(512)
    assert (scaled_scenario.side, scaled_scenario.obstacles, scaled_scenario.steps) == (16, 128, 40)
