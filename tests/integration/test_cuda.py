"""Evaluation and training on a GPU. `make gpu` runs these tests, which need neither MLflow nor Hydra."""

import lightning
import pytest
import torch

import flockwise as fw
from flockwise.config.registry import METHODS
from flockwise.ops.search import build_nearest_graph, build_radius_graph
from flockwise.simulation import compilation
from flockwise.simulation.compilation import Execution
from tests.support.compiled_rollouts import (
    assert_evaluations_match,
    assert_gradients_match_eager,
    disable_capacity_headroom,
    load_shipped_policy,
)
from tests.support.controllers import ARCHITECTURES, build_test_controller
from tests.support.rollouts import apply_condition
from tests.support.tiny_plans import TINY_METHOD, TINY_SCENARIO

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def enable_auto_capture(monkeypatch):
    """Let `compile="auto"` capture CUDA graphs."""
    monkeypatch.setattr(compilation, "IS_AUTO_ENABLED_ON_GPU", True)


def assert_cuda_matches_cpu(controller):
    """Assert that `controller` has the same evaluation metrics on both devices."""
    expected = fw.evaluate(controller, 3, explain=True, device="cpu").figures()
    actual = fw.evaluate(controller, 3, explain=True, device="cuda").figures()
    assert actual == pytest.approx(expected, rel=1e-2, abs=1e-3, nan_ok=True)


def assert_no_eager_fallback(capsys):
    """Assert that stderr has no notice of a fallback to eager execution."""
    assert "eagerly" not in capsys.readouterr().err


@pytest.mark.parametrize("name", [*fw.Collision.baselines, *ARCHITECTURES])
@pytest.mark.parametrize("condition", ["lab", "all but rest"])
def test_cuda_evaluation_matches_cpu(name, condition):
    scenario = apply_condition(condition, fw.Collision(agents=30, steps=25, link_loss=0.2))
    assert_cuda_matches_cpu(build_test_controller(name, scenario))


@pytest.mark.parametrize("settings", [{"rays": 32, "stagger": 0.3}, {"dimensions": 3, "side": 1.5}], ids=str)
def test_cuda_navigation_matches_cpu(settings):
    assert_cuda_matches_cpu(fw.load_policy("pretrained:navigation", fw.Navigation(steps=25, **settings)))


@pytest.mark.parametrize(("build_graph", "size"), [(build_nearest_graph, 3), (build_radius_graph, 20.0)])
def test_cuda_search_matches_cpu_in_large_swarm(build_graph, size):
    positions = fw.Mobile(agents=50_000).sample(2).positions
    expected = build_graph(positions, size).to_scipy()
    actual = build_graph(positions.cuda(), size).to_scipy()
    assert expected.nnz > 100_000
    assert (actual != expected).nnz == 0


@pytest.mark.parametrize("model_name", ["gnn", "gated", "adaptive"])
@pytest.mark.parametrize("method_name", METHODS.built_in)
def test_cuda_training_matches_cpu(method_name, model_name):
    scenario = fw.Mobile(**TINY_SCENARIO)
    method = METHODS.build({"name": method_name} | TINY_METHOD)
    costs = {}
    for accelerator in ("cpu", "cuda"):
        module = fw.PolicyModule(scenario, ARCHITECTURES[model_name], method)
        trainer = lightning.Trainer(
            accelerator=accelerator, devices=1, max_epochs=2, logger=False, enable_checkpointing=False
        )
        trainer.fit(module, fw.SwarmDataModule(scenario, method, validation_episodes=4))
        costs[accelerator] = trainer.callback_metrics["val/cost"].item()
    assert costs["cuda"] == pytest.approx(costs["cpu"], rel=0.02)


@pytest.mark.parametrize("condition", ["lab", "all but rest"])
@pytest.mark.parametrize("name", ["static", "mobile", "collision", "flocking", "navigation"])
def test_captured_evaluation_matches_eager(name, condition, capsys, enable_auto_capture):
    policy = load_shipped_policy(name, condition, steps=40)
    captured = fw.evaluate(policy, 3, explain=True, device="cuda", compile="auto")
    assert_evaluations_match(captured, fw.evaluate(policy, 3, explain=True, device="cuda", compile=False))
    assert_no_eager_fallback(capsys)


@pytest.mark.parametrize("name", ["aggregation", "conv", "grnn", "centralized"])
def test_captured_recording_matches_eager(name, capsys, enable_auto_capture):
    controller = build_test_controller(
        name, apply_condition("all but rest", fw.Collision(agents=30, steps=40))
    )
    captured = fw.simulate(controller, 3, device="cuda", compile="auto")
    eager = fw.simulate(controller, 3, device="cuda", compile=False)
    torch.testing.assert_close(captured.get_arrays(), eager.get_arrays(), atol=1e-3, rtol=0)
    assert_no_eager_fallback(capsys)


@pytest.mark.parametrize("is_repeated", [True, False])
@pytest.mark.parametrize("name", ["collision", "navigation"])
def test_captured_gradients_match_eager_after_overflow(name, is_repeated, monkeypatch, capsys):
    disable_capacity_headroom(monkeypatch)
    policy = load_shipped_policy(name, "latency").cuda()
    episodes = policy.scenario.sample(2).to("cuda")
    assert_gradients_match_eager(policy, episodes, Execution(is_captured=True), is_repeated)
    assert_no_eager_fallback(capsys)


def test_compiled_evaluation_matches_eager_in_large_swarm(capsys):
    controller = fw.classical("consensus", fw.Collision(agents=5000, steps=12))
    compiled = fw.evaluate(controller, 2, device="cuda", compile=True)
    assert_evaluations_match(compiled, fw.evaluate(controller, 2, device="cuda", compile=False))
    assert_no_eager_fallback(capsys)
