"""The collision scenario's derived potential and expert."""

import pytest

import flockwise as fw


@pytest.mark.parametrize(
    "settings",
    [
        {"density": 0.02},
        {"energy_weight": 10},
        {"safe_distance": 0.3, "density": 0.5},
        {"safe_distance": 3},
        {"dimensions": 3},
    ],
    ids=str,
)
def test_expert_is_safe_with_low_cost_at_non_default_settings(settings):
    metrics = fw.evaluate(fw.classical("centralized", fw.Collision(**settings)), 40).figures()
    assert metrics["safe_fraction"] >= 0.95
    assert metrics["cost"] < 0.12


def test_potential_parameters_are_derived_unless_set():
    def get_parameters(scenario):
        return scenario.potential_range, scenario.reference_distance, scenario.potential_weight

    assert get_parameters(fw.Collision()) == (10, 2, 1)
    assert get_parameters(fw.Collision().replace(safe_distance=0.5)) == (5, 1, 0.5)
    assert get_parameters(fw.Collision(density=0.02)) == (5, 2, 1)
    assert get_parameters(fw.Collision(potential_range=8).replace(density=0.02)) == (8, 2, 1)
