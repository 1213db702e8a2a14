"""The inputs and the fault handling of `Robot`, run eagerly."""

import pytest
import torch

import flockwise as fw
from flockwise.deploy.memory import Status
from flockwise.deploy.robot import Robot
from flockwise.ops.mlp import apply_dense

SCENARIO = fw.Mobile(agents=4, steps=3)


class LinkSumPolicy(fw.Policy):
    """Sums `compute_link_values(inbox)` over the links."""

    message_size = 2

    def __init__(self, scenario, compute_link_values):
        super().__init__(scenario)
        self.compute_link_values = compute_link_values

    def forward(self, observation, inbox, memory):
        return inbox.total(self.compute_link_values(inbox)), memory, observation.reference


class OverflowingPolicy(fw.Policy):
    """Squares its memory at each step."""

    message_size = memory_size = 2

    def forward(self, observation, inbox, memory):
        return observation.reference, memory * memory, memory


@pytest.mark.parametrize(
    ("compute_link_values", "expected"),
    [
        pytest.param(lambda inbox: inbox.messages, False, id="unused"),
        pytest.param(lambda inbox: inbox.messages * inbox.received.sum().item(), False, id="host read"),
        pytest.param(lambda inbox: inbox.messages / inbox.ages, True, id="arithmetic"),
        pytest.param(lambda inbox: inbox.messages * (inbox.ages < 3), True, id="comparison"),
        pytest.param(
            lambda inbox: apply_dense(inbox.ages.T, torch.ones(2, 1), torch.ones(2)).T, True, id="kernel"
        ),
    ],
)
def test_ages_is_an_input_only_if_policy_uses_it(compute_link_values, expected):
    robot = Robot(LinkSumPolicy(SCENARIO, compute_link_values))
    assert ("ages" in robot.create_example_inputs()) == expected


@pytest.mark.parametrize("settings", [{"guard": True}, {"latency": 0.2}], ids=str)
def test_guard_or_latency_adds_ages_input_only_with_messages(settings):
    scenario = SCENARIO.replace(**settings)
    assert "ages" in Robot(fw.classical("consensus", scenario)).create_example_inputs()
    assert "ages" not in Robot(fw.classical("local", scenario)).create_example_inputs()


def test_controller_overflow_brakes_and_resets_memory():
    robot = Robot(OverflowingPolicy(SCENARIO))
    inputs = robot.create_example_inputs() | {
        "velocity": torch.tensor([0.1, 0.0]),
        "memory": torch.tensor([1e11, 2.0, 0, 0, 0, 0]),
    }
    outputs = robot(inputs)
    assert outputs.action.tolist() == pytest.approx([-1, 0])
    assert outputs.next_memory[-1] == Status.FAULT
    assert not outputs.next_memory[:2].any()
    assert outputs.message.abs().max() < 1e-20
