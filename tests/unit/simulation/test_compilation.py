"""The choice between eager, captured and compiled execution."""

import pytest
import torch

import flockwise as fw
from flockwise.simulation import compilation
from flockwise.simulation.compilation import Execution, Job, choose_execution

CPU = torch.device("cpu")
GPU = torch.device("cuda")
EAGER = Execution()


class UserPolicy(fw.Policy):
    """A policy that flockwise does not define."""

    message_size = 0

    def forward(self, observation, inbox, memory):
        return -observation.velocity, memory, memory


@pytest.fixture
def policy():
    return fw.Gnn().build(fw.Mobile(agents=20))


@pytest.fixture
def mock_compiler(monkeypatch):
    monkeypatch.setattr(compilation, "has_compiler", lambda device: True)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (Job(1, 100, CPU), EAGER),
        (Job(1, 30_000, CPU), Execution(is_compiled=True)),
        (Job(100, 30_000, CPU), EAGER),
        (Job(1, 30_000, CPU, has_user_code=True), EAGER),
        (Job(16, 10, GPU), EAGER),
        (Job(16, 1000, GPU), Execution(is_captured=True)),
        (Job(16, 10**6, GPU), Execution(is_compiled=True, is_captured=True)),
        (Job(16, 10**6, GPU, is_repeated=False), Execution(is_captured=True)),
    ],
)
def test_auto_execution_depends_on_job_size(job, expected, policy, mock_compiler, monkeypatch):
    assert choose_execution("auto", policy, job) == (expected if job.device == CPU else EAGER)
    monkeypatch.setattr(compilation, "IS_AUTO_ENABLED_ON_GPU", True)
    assert choose_execution("auto", policy, job) == expected


def test_auto_execution_is_eager_for_user_policy(mock_compiler):
    assert choose_execution("auto", UserPolicy(fw.Mobile(agents=20)), Job(1, 10**6, CPU)) == EAGER


def test_execution_is_eager_without_compiler(policy, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert choose_execution(True, policy, Job(1, 10**6, CPU)) == EAGER


def test_evaluate_rejects_invalid_compile_argument(policy):
    with pytest.raises(fw.FlockwiseError, match="must be auto, true or false"):
        fw.evaluate(policy, compile="always")
