"""A value that is set explicitly is not derived, even if it equals the field's default."""

from pathlib import Path

import pytest

import flockwise as fw
from tests.support.command_line import parse_plan, parse_scenario, save_untrained_checkpoint


@pytest.mark.parametrize(("settings", "expected_radius"), [({"radius": 0.5}, 0.5), ({}, 1.0)])
def test_stored_value_is_derived_again_only_if_it_was_derived(settings, expected_radius):
    scenario = fw.Navigation(agents=3, steps=6, **settings)
    save_untrained_checkpoint("start.ckpt", scenario, fw.Navigator(), fw.ClosedLoop())
    fw.simulate(fw.classical("direct", scenario)).save("start.npz")
    for source in ("checkpoint=start.ckpt", "controller=direct start=start.npz"):
        assert parse_scenario(f"{source} scenario.safe_distance=0.2").radius == expected_radius
    assert parse_plan("init_from=start.ckpt scenario.safe_distance=0.2").scenario.radius == expected_radius


@pytest.mark.parametrize(
    "source", ["scenario=navigation controller=direct", "checkpoint=pretrained:navigation"]
)
def test_override_equal_to_default_is_not_derived(source):
    Path("tower.csv").write_text("x,y,z\n0,0,1\n1,0,2\n")
    assert parse_scenario(f"{source} scenario.radius=0.5 scenario.safe_distance=0.2").radius == 0.5
    overrides = f"{source} scenario.layout=tower.csv"
    episodes = parse_scenario(f"{overrides} scenario.dimensions=2 scenario.obstacles=8").sample(1)
    assert episodes.task["boxes"].shape[1] == 8
    assert episodes.positions[0].tolist() == [[0, 0], [1, 0]]
    with pytest.raises(fw.FlockwiseError, match=r"scenario\.agents=32, but layout .* has 2 agents"):
        parse_scenario(f"{overrides} scenario.agents=32")
