"""`replace` preserves explicitly set values, and recomputes derived defaults."""

import pytest

import flockwise as fw
from tests.support.obstacle_maps import write_table
from tests.support.paths import REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("scenario_class", "field", "derived_value"),
    [
        (fw.Navigation, "radius", 1.0),
        (fw.Navigation, "sensing_range", 1.0),
        (fw.Collision, "reference_distance", 0.4),
        (fw.Collision, "potential_range", 2.0),
        (fw.Collision, "potential_weight", 0.2),
    ],
)
def test_explicit_default_value_is_preserved_by_replace_and_save(scenario_class, field, derived_value):
    default = getattr(scenario_class(), field)
    for settings, expected in (({field: default}, default), ({}, derived_value)):
        scenario = scenario_class(steps=2, **settings)
        fw.simulate(fw.baselines(scenario)[0]).save("episode.npz")
        for source in (scenario, scenario.replace(steps=3), fw.Trajectory.load("episode.npz").scenario):
            assert getattr(source.replace(safe_distance=0.2), field) == expected


def test_subclass_default_is_not_overridden():
    class LongRange(fw.Navigation):
        radius: float = 2.0

    assert LongRange().replace(safe_distance=0.2).radius == 2.0


def test_pretrained_scenario_recomputes_derived_radius():
    scenario = fw.load_checkpoint(REPOSITORY_ROOT / "src/flockwise/pretrained/navigation.ckpt").scenario
    assert scenario.replace(safe_distance=0.2).radius == 1.0


def test_agent_count_equal_to_default_conflicts_with_layout(tmp_path):
    layout = write_table(tmp_path / "starts.csv", "x,y", (0, 0), (1, 0))
    with pytest.raises(fw.FlockwiseError, match=r"scenario.agents=32, but layout .* has 2 agents"):
        fw.Navigation(agents=32, layout=layout)


def test_new_layout_preserves_explicit_dimensions_and_obstacles(tmp_path):
    layout = write_table(tmp_path / "starts.csv", "x,y,z", (0, 0, 1), (1, 0, 2))
    unset = fw.Navigation().replace(layout=layout)
    explicit = fw.Navigation(dimensions=2, obstacles=8).replace(layout=layout)
    assert (unset.dimensions, unset.obstacles, explicit.dimensions, explicit.obstacles) == (3, 0, 2, 8)
