"""The pretrained policies generalise to 3-D scenarios."""

import pytest
import torch
from scipy import stats

import flockwise as fw
from tests.support.paths import RELEASED_POLICIES


@pytest.mark.parametrize("name", ["mobile", "collision", "flocking"])
def test_planar_episode_gives_same_actions_in_3d_and_2d(name):
    scenario = fw.load_policy(f"pretrained:{name}").scenario.replace(agents=20, steps=30)
    episodes = scenario.sample(2)
    tensors_3d = {
        field: tensor if field == "keys" else torch.nn.functional.pad(tensor, (0, 1))
        for field, tensor in episodes.to_tensors().items()
    }
    policy_3d = fw.load_policy(f"pretrained:{name}", scenario.replace(dimensions=3))
    actual = fw.simulate(policy_3d, fw.Episodes.from_tensors(tensors_3d))
    expected = fw.simulate(fw.load_policy(f"pretrained:{name}", scenario), episodes)
    assert not actual.actions[..., 2].any()
    torch.testing.assert_close(actual.actions[..., :2], expected.actions, atol=1e-3, rtol=0)
    torch.testing.assert_close(actual.cost, expected.cost)


@pytest.mark.parametrize(
    ("scenario_class", "baseline"),
    [(fw.Mobile, "consensus"), (fw.Collision, "consensus"), (fw.Flocking, "local")],
)
def test_current_and_first_release_policies_cost_less_than_baseline_in_3d(scenario_class, baseline):
    scenario = scenario_class(dimensions=3)
    baseline_costs = fw.evaluate(fw.classical(baseline, scenario), 12).per_episode["cost"]
    for source in (f"pretrained:{scenario.name}", f"{RELEASED_POLICIES}/{scenario.name}.ckpt"):
        costs = fw.evaluate(fw.load_policy(source, scenario), 12).per_episode["cost"]
        assert stats.ttest_rel(costs, baseline_costs, alternative="less").pvalue < 0.01, source
