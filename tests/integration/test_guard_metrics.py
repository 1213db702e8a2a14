"""The guard's metrics in `evaluate`."""

import numpy as np
import pytest
import torch

import flockwise as fw
from benchmarks.adversarial import RammingController


def test_action_is_unchanged_without_neighbours_or_obstacles():
    scenario = fw.Navigation(agents=1, obstacles=0, steps=150)
    guarded, unguarded = (
        fw.simulate(fw.classical("direct", scenario.replace(guard=guard)), 3) for guard in (True, False)
    )
    torch.testing.assert_close(guarded.actions, unguarded.actions, atol=1e-4, rtol=0)
    assert fw.evaluate(fw.classical("direct", scenario), 3).figures()["guard_fraction"] == 0


def test_guard_fraction_equals_fraction_of_modified_actions():
    scenario = fw.Navigation(agents=12, steps=80, side=1.4, obstacles=2)
    unguarded = scenario.replace(guard=False)
    modified_fractions = []
    for step in fw.rollout(RammingController(scenario), scenario.sample(3, stream=fw.Stream.TEST)):
        actions = unguarded.compute_controls(step.state, step.output.view(3, -1, 2))
        modified_fractions.append(((step.actions - actions).abs().amax(-1) > 0.01).float().mean())
    guard_fraction = fw.evaluate(RammingController(scenario), 3).figures()["guard_fraction"]
    assert 0.1 < guard_fraction == pytest.approx(np.mean(modified_fractions), abs=1e-4)


@pytest.mark.parametrize(
    ("distance", "speed", "stagger", "expected"),
    [
        (1.5, 0, 0, 0),
        (0.9, 0, 0, 1),
        (20, 1, 0, 0),
        (1.5, 1, 0, 1),
        (20, 1, 1, 1),
        (20, 0, 1, 0),
        (500, 50, 0, 1),
    ],
)
def test_evaluate_reports_initial_states_that_violate_safety_invariant(distance, speed, stagger, expected):
    class HeadOn(fw.Mobile):
        def draw(self, random):
            return super().draw(random) | {
                "positions": np.array([[0, 0], [distance, 0.0]]),
                "velocities": np.array([[speed, 0], [-speed, 0.0]]),
            }

    scenario = HeadOn(agents=2, guard=True, stagger=stagger, steps=40)
    metrics = fw.evaluate(fw.classical("consensus", scenario), 2).figures()
    assert metrics["unpromised_fraction"] == expected
    assert metrics["safe_fraction"] == 1
