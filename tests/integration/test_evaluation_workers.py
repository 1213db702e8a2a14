"""Evaluation and sampling in forked worker processes."""

import multiprocessing
import os
import signal

import numpy as np
import psutil
import pytest
import torch

import flockwise as fw
from flockwise.simulation import sampling, workers
from flockwise.simulation.batches import BatchRequest
from flockwise.simulation.sampling import sample_in_workers
from flockwise.simulation.workers import choose_worker_count, map_shards
from tests.support.processes import wait_until
from tests.support.rollouts import use_torch_threads

CPU = torch.device("cpu")
EXIT_TIMEOUT_SECONDS = 20


@pytest.fixture
def force_three_workers(monkeypatch):
    """Shard even a tiny evaluation among three processes."""
    monkeypatch.setattr(workers, "MIN_AGENT_STEPS", 1)
    monkeypatch.setattr(workers, "MIN_AGENTS", 1)
    with use_torch_threads(3):
        yield


def test_sharded_evaluation_matches_single_process(force_three_workers):
    policy = fw.load_policy("pretrained:mobile", fw.Mobile(agents=20, steps=30, link_loss=0.3))
    episode_numbers = [7, 1, 4, 9, 2]
    progress_values = []
    assert choose_worker_count(policy, len(episode_numbers), CPU) == 3
    existing_children = set(multiprocessing.active_children())  # such as the shared tracking server
    actual = fw.evaluate(policy, episode_numbers, explain=True, progress=progress_values.append)
    assert torch.get_num_threads() == 3
    assert set(multiprocessing.active_children()) <= existing_children
    with use_torch_threads(1):
        expected = fw.evaluate(policy, episode_numbers, explain=True)
    for name, values in expected.per_episode.items():
        np.testing.assert_allclose(actual.per_episode[name], values, rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(actual.cost_over_time, expected.cost_over_time, rtol=1e-3)
    assert progress_values == sorted(progress_values)
    assert progress_values[-1] == 1


def test_user_controller_side_effects_are_preserved(force_three_workers):
    class CountingController(fw.Controller):
        label = "counting"
        scenario = fw.Mobile(agents=5, steps=4)
        agent_steps = 0

        def act(self, observation, network, memory):
            self.agent_steps += len(observation.velocity)
            return -observation.velocity, None

    controller = CountingController()
    fw.evaluate(controller, 6)
    assert controller.agent_steps == 6 * 5 * 4


def test_shard_of_killed_worker_is_rerun_in_parent():
    parent_pid = os.getpid()

    def run_shard(episode_numbers, progress):
        is_parent = os.getpid() == parent_pid
        if 3 in episode_numbers and not is_parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return list(episode_numbers), is_parent

    assert map_shards(run_shard, range(4), 3, None) == [([0], True), ([1], False), ([2, 3], True)]


def test_worker_exception_propagates_unchanged(capfd):
    def run_shard(episode_numbers, progress):
        if 1 in episode_numbers:
            raise fw.FlockwiseError("episode 1")

    with pytest.raises(fw.FlockwiseError, match=r"^episode 1$"):
        map_shards(run_shard, range(2), 2, None)
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_worker_exits_when_parent_is_killed():
    def run_long_evaluation():
        torch.set_num_threads(2)
        fw.evaluate(fw.classical("consensus", fw.Mobile()), 100_000)

    context = multiprocessing.get_context("fork")
    # The parent and its worker inherit `write_end`, so `read_end` reaches EOF only after both have exited.
    read_end, write_end = context.Pipe(duplex=False)
    parent = context.Process(target=run_long_evaluation)
    with write_end:
        parent.start()
    try:
        wait_until(
            lambda: any(child.cpu_times().user > 0.1 for child in psutil.Process(parent.pid).children())
        )
    finally:
        parent.kill()
        parent.join()
    assert read_end.poll(EXIT_TIMEOUT_SECONDS)


def test_parallel_sampling_matches_serial_sampling(monkeypatch):
    monkeypatch.setattr(sampling, "WORK_PER_SHARD", 1000)
    requests = [BatchRequest(fw.Navigation(agents=10), range(7)), BatchRequest(fw.Mobile(), range(7, 30))]
    batches = sample_in_workers(requests, 3, fw.Stream.TEST, CPU, 2)
    for (scenario, episode_numbers), episodes in zip(requests, batches, strict=True):
        expected = scenario.sample(episode_numbers, 3, fw.Stream.TEST)
        torch.testing.assert_close(episodes.to_tensors(), expected.to_tensors(), atol=0, rtol=0)
