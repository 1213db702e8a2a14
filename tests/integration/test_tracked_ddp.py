"""Tracked trainings with several DDP ranks, on one node and on two."""

import os
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch.trainer.connectors import accelerator_connector
from torch.multiprocessing import ProcessRaisedException

import flockwise as fw
from flockwise.simulation.rollout import Diverged
from flockwise.tracking import ranks
from tests.support.forked_process import ForkedProcess, build_command_program, shares_forkserver
from tests.support.servers import find_free_port
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES, TINY_SCENARIO, create_tiny_plan
from tests.support.tracked_runs import DISABLE_PLOTS

pytestmark = [shares_forkserver, pytest.mark.usefixtures("no_plots")]

FORK_RANKS = """
from functools import partial
from flockwise.tracking import ranks
ranks.start_processes = partial(ranks.start_processes, start_method="fork")
"""


@pytest.fixture(autouse=True)
def _forkserver_ranks(monkeypatch):
    """Start this process's ranks from the fork server, because a spawned rank imports for seconds."""
    monkeypatch.setattr(ranks, "start_processes", partial(ranks.start_processes, start_method="forkserver"))


def assert_last_weights_close(directory, other_directory):
    weights = [fw.load_checkpoint(Path(path, "last.ckpt")).weights for path in (directory, other_directory)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("method", "model"), [("cloning", "gnn"), ("dagger", "gated"), ("closed_loop", "gnn")]
)
def test_two_ranks_split_episodes_and_log_reduced_metrics(store, monkeypatch, method, model):
    monkeypatch.setattr(accelerator_connector, "_IS_INTERACTIVE", True)  # as in a notebook
    original_variables = dict(os.environ)
    create_plan = partial(create_tiny_plan, method, model, episodes=4, batch_episodes=4)
    result = fw.train(create_plan(trainer={"processes": 2}))
    assert os.environ == original_variables

    (run,) = store.search_runs()
    costs = store.client.get_metric_history(run.info.run_id, "val/cost")
    policy = fw.load_policy(result.folder / "last.ckpt")
    assert [metric.step for metric in costs] == [0, 1, 2]  # only one rank logs
    assert costs[-1].value == pytest.approx(
        fw.evaluate(policy, 4, stream=fw.Stream.VALIDATION).cost, rel=1e-4
    )
    if method == "closed_loop":  # the ranks split each batch, so their mean gradient is that of one process
        assert_last_weights_close(result.folder, fw.train(create_plan()).folder)
    else:
        keys = torch.cat([fw.Trajectory.load(path).keys for path in Path("datasets/cache").iterdir()])
        assert len(keys.unique()) == len(keys) == 4


def test_two_nodes_match_single_process_training(store):
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port())}
    training = build_command_program(
        f"train method=closed_loop {TINY_LOOP_OVERRIDES} trainer.nodes=2 out=run"
    )
    with (
        ForkedProcess(DISABLE_PLOTS + FORK_RANKS + training, NODE_RANK="0", **rendezvous) as primary_node,
        ForkedProcess(training, NODE_RANK="1", **rendezvous) as secondary_node,
    ):
        process = secondary_node.wait_for_exit()
        assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
        process = primary_node.wait_for_exit()
        assert process.returncode == 0, process.stderr
    assert len(store.search_runs()) == 1
    expected = fw.train(create_tiny_plan("closed_loop", scenario=fw.Static(**TINY_SCENARIO)))
    assert_last_weights_close("run", expected.folder)


@pytest.mark.parametrize(
    ("statement", "exception_type", "message"),
    [
        ("raise Diverged('first line\\nsecond line')", Diverged, "^first line\nsecond line$"),
        ("raise MemoryError", fw.FlockwiseError, "out of memory"),
        ("os._exit(3)", fw.FlockwiseError, "training process stopped: .* exit code 3"),
        ("raise KeyError('missing')", ProcessRaisedException, "KeyError: 'missing'"),
    ],
    ids=["user error", "allocation failure", "exit", "unexpected exception"],
)
def test_failure_of_one_rank_stops_other_ranks_and_is_raised_in_parent(statement, exception_type, message):
    program = f"import os, time\nif os.environ['LOCAL_RANK'] == '1':\n    {statement}\ntime.sleep(600)"
    with pytest.raises(exception_type, match=message):
        ranks.run_in_ranks(partial(exec, program, {"Diverged": Diverged}), processes=2)
