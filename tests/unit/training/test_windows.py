"""The state that persists between the windows of a batch."""

import copy

import pytest
import torch

import flockwise as fw
from flockwise.training.windows import WindowedLoss
from tests.support.tiny_plans import TINY_METHOD, TINY_SCENARIO

SCENARIO = fw.Mobile(**TINY_SCENARIO, latency=0.2)
SETTINGS = TINY_METHOD | {"window": 4, "episode_updates": 1}


class DoubledLoss(fw.ClosedLoop):
    def losses(self, policy, batch):
        for loss in super().losses(policy, batch):
            yield 2 * loss


@pytest.mark.parametrize("method_class", [fw.ClosedLoop, fw.Cloning, DoubledLoss])
def test_copy_between_windows_continues_with_the_same_loss(method_class):
    method, policy = method_class(**SETTINGS), fw.Grnn().build(SCENARIO)
    *earlier_batches, last_batch = fw.SwarmDataModule(SCENARIO, method).train_dataloader()
    assert len(earlier_batches) == 2
    original, optimizer = WindowedLoss(), torch.optim.SGD(policy.parameters(), lr=0.01)
    for batch in earlier_batches:
        optimizer.zero_grad()
        original.compute_loss(method, policy, batch).backward()
        optimizer.step()
    duplicate = copy.deepcopy(original)
    expected = original.compute_loss(method, policy, last_batch)
    assert duplicate.compute_loss(method, policy, last_batch) == expected
