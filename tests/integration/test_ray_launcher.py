"""Sweeps on Ray without Hydra's plugin, which requires a cloudpickle version that fails on Python 3.14."""

import os
import pickle
import signal
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import numpy as np
import pytest

import flockwise as fw
from tests.support.forked_process import ForkedProcess, build_command_program, shares_forkserver
from tests.support.processes import wait_until
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

SWEEP = (
    f"train -m hydra/launcher=ray model=filter method=closed_loop {TINY_LOOP_OVERRIDES} "
    "method.epochs=5000 out=runs"
)
CLUSTER_PROGRAM = """
import os, pathlib, time
from flockwise.cli.local_ray import start_local_ray
os.chdir("cluster")
with start_local_ray({"num_cpus": 2}):
    import ray
    pathlib.Path("address.tmp").write_text(ray.get_runtime_context().gcs_address)
    pathlib.Path("address.tmp").rename("address")
    while not pathlib.Path("stop").exists():
        time.sleep(0.1)
"""
RAY_VARIABLES = {
    "RAY_AUTH_TOKEN": "0" * 64,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
    "RAY_worker_niceness": "0",
}


def test_cloudpickle_round_trips_parallel_env():
    original = fw.parallel_env(fw.Mobile(agents=4, steps=3))
    copy = pickle.loads(cloudpickle.dumps(original))
    np.testing.assert_equal(copy.reset(seed=1)[0], original.reset(seed=1)[0])
    # SuperSuit's vector environments pickle a closure, which cloudpickle serializes by value.
    copy = pickle.loads(cloudpickle.dumps(lambda: original))()
    np.testing.assert_equal(copy.reset(seed=1)[0], original.reset(seed=1)[0])


@needs_ray
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+hydra.launcher.ray.remote.num_cpu=2", "hydra.launcher.ray.remote: .*num_cpu"),
        ("hydra.launcher.n_jobs=2", "n_jobs=2 is not supported with hydra/launcher=ray"),
    ],
)
def test_invalid_ray_option_is_rejected(cli, override, message):
    with patch.dict(os.environ), pytest.raises(fw.FlockwiseError, match=message):
        cli(f"evaluate -m controller=local seed=0,1 hydra/launcher=ray {override}")


@needs_ray
@shares_forkserver
def test_local_instance_listens_on_loopback_and_stops_on_sighup(store):
    program = "import os; os.setsid()\n" + build_command_program(f"{SWEEP} seed=0")
    with ForkedProcess(program, RAY_worker_niceness="0") as sweep:
        sweep.wait_for_file("runs/0/last.ckpt")
        children = sweep.children()
        connections = [connection for child in children for connection in child.net_connections()]
        os.killpg(sweep.process.pid, signal.SIGHUP)
        result = sweep.wait_for_exit()
    addresses = [connection.laddr.ip for connection in connections if connection.status == "LISTEN"]
    assert addresses and all(ip_address(address).is_loopback for address in addresses), addresses
    assert result.returncode == 129, result.stderr
    assert [run.info.status for run in store.search_runs()] == ["KILLED", "KILLED"]
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 60)


@needs_ray
@shares_forkserver
def test_sweep_runs_on_cluster_at_ray_address_until_sigterm(store):
    Path("cluster").mkdir()
    with ForkedProcess(CLUSTER_PROGRAM, **RAY_VARIABLES) as cluster:
        cluster.wait_for_file("cluster/address")
        address = Path("cluster/address").read_text()
        program = build_command_program(f"{SWEEP} seed=0,1 +hydra.launcher.ray.remote.num_cpus=2")
        with ForkedProcess(program, **RAY_VARIABLES, RAY_ADDRESS=address, MLFLOW_EXPERIMENT_ID="0") as sweep:
            sweep.wait_for_file("cluster/runs/*/last.ckpt")  # `out` is relative to the cluster's directory
            os.kill(sweep.process.pid, signal.SIGTERM)
            result = sweep.wait_for_exit()
        Path("cluster/stop").touch()
        cluster.wait_for_exit()
    assert result.returncode == 143, result.stderr
    assert not Path("runs").exists()
    # The sweep and one job: with num_cpus=2 on two CPUs, the other job has not started.
    assert [run.info.status for run in store.client.search_runs(["0"])] == ["KILLED", "KILLED"]
