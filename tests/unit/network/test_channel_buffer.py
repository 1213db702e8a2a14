"""The size of the channel's buffer of delayed messages."""

import pytest
import torch

import flockwise as fw
from tests.support.controllers import build_test_controller
from tests.support.rollouts import apply_condition


def count_elements(value):
    """Return the number of tensor and array elements in `value`, which may nest tuples and lists."""
    if isinstance(value, tuple | list):
        return sum(map(count_elements, value))
    if isinstance(value, torch.Tensor):
        return value.numel()
    return getattr(value, "size", 0)


@pytest.mark.parametrize("name", ["consensus", "flooding", "averaging", "gated"])
def test_buffer_size_is_bounded_under_latency(name):
    scenario = apply_condition("latency", fw.Static(agents=10, steps=60))
    steps = fw.rollout(build_test_controller(name, scenario), scenario.sample(1))
    buffers = [step.network.channel.in_flight for step in steps]
    assert max(map(len, buffers)) == 4
    assert count_elements(buffers[-1]) == count_elements(buffers[30]) > 0
