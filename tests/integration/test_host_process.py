"""The library inside a program that has its own global state, threads, child processes and devices."""

import logging
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import flockwise as fw
from flockwise.simulation.batches import resolve_device
from flockwise.tracking.ranks import run_in_ranks
from tests.support.controllers import ARCHITECTURES, has_same_weights
from tests.support.default_dtype import use_default_float64
from tests.support.paths import REPOSITORY_ROOT
from tests.support.tiny_plans import TINY_SCENARIO, create_tiny_plan

# It needs a new interpreter, since flockwise disables threading in a forked process.
POOL_PROGRAM = f"""
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
import torch, flockwise as fw

def compute_cost(seed, agents=100, steps=5, episodes=40):
    return fw.evaluate(fw.classical("consensus", fw.Mobile(agents=agents, steps=steps)), episodes, seed).cost

# Reading a map starts the thread pool, before any simulation has run.
fw.classical("direct", fw.Navigation(map={str(REPOSITORY_ROOT / "datasets/room.csv")!r}))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(compute_cost, [0, 5000, 2, 1]).get(100) > 0

torch.set_num_threads(2)
expected = [compute_cost(seed) for seed in range(4)]
with ThreadPoolExecutor(4) as executor:
    assert list(executor.map(compute_cost, range(4))) == expected
torch.ones(10**6).exp()  # starts torch's OpenMP threads
with multiprocessing.get_context("fork").Pool(1) as pool:
    torch.testing.assert_close(pool.map_async(compute_cost, range(4)).get(60), expected, rtol=1e-5, atol=0)
"""


@pytest.mark.parametrize(
    ("scenario_class", "unsupported_model"), [(fw.Collision, "navigator"), (fw.Navigation, "adaptive")]
)
def test_default_dtype_does_not_change_evaluation(scenario_class, unsupported_model):
    scenario = scenario_class(
        **TINY_SCENARIO, link_loss=0.2, latency=0.2, dropouts=0.2, observation_noise=0.1
    )
    models = [model for name, model in ARCHITECTURES.items() if name != unsupported_model]

    def compute_costs():
        controllers = [
            fw.load_policy("pretrained:mobile", fw.Mobile(**TINY_SCENARIO)),
            *fw.baselines(scenario),
        ]
        controllers += [model.build(scenario) for model in models]
        return [fw.evaluate(controller, 1, explain=True).cost for controller in controllers]

    expected = compute_costs()
    with use_default_float64():
        assert compute_costs() == pytest.approx(expected, rel=1e-6)
        assert torch.get_default_dtype() == torch.float64


def test_training_neither_depends_on_nor_modifies_global_state(store, no_plots):
    def get_global_state():
        levels = [logging.getLogger(name).level for name in ("lightning.pytorch", "mlflow", "alembic")]
        return dict(os.environ), levels, list(warnings.filters), torch.is_grad_enabled()

    plan = create_tiny_plan(epochs=1)
    expected_path = fw.train(plan).folder / "last.ckpt"
    with use_default_float64(), torch.no_grad():
        expected_state = get_global_state()
        results = [fw.train(plan)]
        assert get_global_state() == expected_state
    with ThreadPoolExecutor(2) as executor:
        results += executor.map(fw.train, [plan, plan])
    assert all(has_same_weights(expected_path, result.folder / "last.ckpt") for result in results)
    assert logging.getLogger("lightning.pytorch").level == logging.INFO
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


@pytest.mark.parametrize("threading_layer", ["default", "workqueue"])
def test_threads_and_forked_pools_match_serial_evaluation(threading_layer):
    variables = {
        "NUMBA_THREADING_LAYER": threading_layer,
        "OMP_NUM_THREADS": "2",
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    subprocess.run([sys.executable, "-c", POOL_PROGRAM], check=True, env=os.environ | variables, timeout=300)


def test_rank_process_imports_pyg_layer_without_warnings(capfd):
    policy = fw.Conv().build(fw.Mobile())
    run_in_ranks(partial(repr, policy), processes=1)
    assert capfd.readouterr().err == ""


def test_unusable_or_missing_gpu_raises_descriptive_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(fw.FlockwiseError, match="update the driver"):
        resolve_device("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert resolve_device("cuda", processes=2).type == "cuda"
    with pytest.raises(fw.FlockwiseError, match="processes=2 needs as many GPUs, and there are 1"):
        fw.train(create_tiny_plan(trainer={"device": "cuda:1", "processes": 2}))
