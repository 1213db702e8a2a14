"""The metrics, the reported time and the memory use of `evaluate`."""

import gc
import time

import numpy as np
import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock
from scipy.sparse.csgraph import connected_components

import flockwise as fw
from tests.support import reference
from tests.support.controllers import ARCHITECTURES, build_test_controller
from tests.support.rollouts import collect_steps

AGENT_COUNT = 25
GRACE_STEPS = 20


def compute_dense_metrics(step, potential_sign):
    """Return the metrics of the first episode of `step`, computed with dense NumPy arrays."""
    state = step.state
    alive = np.ones(AGENT_COUNT, bool) if state.alive is None else state.alive[0].numpy()
    errors = state.velocities[0].numpy()[alive] - state.references[0].numpy()[alive].mean(0)
    component_count, labels = connected_components(state.graph.to_scipy().toarray()[alive][:, alive])
    component_means = np.array([errors[labels == label].mean(0) for label in labels])
    distances = reference.compute_distances(state.positions[0].numpy())
    clipped = np.minimum(distances, 10)
    offset = 0.04 + potential_sign * np.log(25)  # the potential at the cut-off distance of 10 m
    potential = 4 / clipped**2 + potential_sign * np.log(clipped**2 / 4) - offset
    return {
        "between": (component_means**2).sum(1).mean() / 2,
        "within": ((errors - component_means) ** 2).sum(1).mean() / 2,
        "energy": ((0.1 * step.actions[0].numpy()[alive]) ** 2).sum(1).mean() / 2,
        "components": component_count,
        "nearest_distance": distances.min(1)[alive].mean(),
        "separation": distances.min(),
        "potential": potential.sum() / (2 * AGENT_COUNT**2),
    }


def count_live_tensors():
    """Return the number of reachable tensors."""
    gc.collect()
    return sum(type(instance) is torch.Tensor for instance in gc.get_objects())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rebuild_every": 7},
        {"graph": "radius", "potential": "printed"},
        {"dimensions": 3, "dropouts": 0.3, "potential_range": 10},
    ],
    ids=str,
)
def test_explained_metrics_match_dense_computation(settings):
    scenario = fw.Collision(agents=AGENT_COUNT, steps=30, **settings)
    actual = fw.evaluate(fw.classical("consensus", scenario), 1, explain=True).per_episode
    potential_sign = -1 if scenario.potential == "printed" else 1
    rows = [compute_dense_metrics(step, potential_sign) for step in collect_steps("consensus", scenario, 1)]
    expected = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    expected["cost"] = expected["between"] + expected["within"] + expected["energy"]
    expected["separation"] = min(row["separation"] for row in rows[GRACE_STEPS:])
    assert {name: actual[name][0] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_separation_is_undefined_within_grace_time():
    summary = fw.evaluate(fw.classical("local", fw.Mobile(steps=GRACE_STEPS)), 2).summary()
    assert summary["safe_fraction"] is None
    assert summary["median_separation"] is None


def test_reported_time_excludes_kernel_compilation():
    lock_seconds = 0.05

    class CompilingScenario(fw.Static):
        name = "compiling"

        def costs(self, state, actions):
            with global_compiler_lock:
                time.sleep(lock_seconds)
            return super().costs(state, actions)

    controller = fw.classical("local", CompilingScenario(agents=5, steps=2))
    start_time = time.perf_counter()
    evaluation = fw.evaluate(controller, 1)
    assert 0 < evaluation.seconds <= time.perf_counter() - start_time - 2 * lock_seconds


@pytest.mark.parametrize("name", [*fw.Collision.baselines, *ARCHITECTURES])
def test_repeated_evaluation_leaks_no_tensors(name):
    controller = build_test_controller(name, fw.Collision(agents=10, steps=3))
    fw.evaluate(controller, 2, explain=True)
    initial_count = count_live_tensors()
    fw.evaluate(controller, 2, explain=True)
    assert count_live_tensors() <= initial_count
