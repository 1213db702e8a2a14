"""Gathers and reductions over sensor detections."""

import torch

import flockwise as fw


def test_gather_and_reductions_skip_padding():
    detections = fw.Detections(
        receivers=torch.tensor([0, 0, 2, 0]),
        observers=3,
        offsets=torch.tensor([[1.0, 0], [2, -1], [0, 3], [9, 9]]),
        mask=torch.tensor([True, True, True, False]),
    )
    assert detections.total(detections.offsets).tolist() == [[3, -1], [0, 0], [0, 3]]
    assert detections.largest(detections.offsets).tolist() == [[2, 0], [0, 0], [0, 3]]
    assert detections.own(torch.tensor([[5.0], [6], [7]]))[:3].tolist() == [[5], [5], [7]]
