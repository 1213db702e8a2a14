"""An agent's local frame: forward, left and, in 3-D, up."""

import torch
from torch import Tensor

from flockwise.world.motion import normalize_vectors, squared_norm

MIN_SQUARED_NORM = 1e-12


def build_frame(headings: Tensor) -> Tensor:
    """Return frames [axes, d, agents] for unit `headings` [d, agents].

    For a vertical heading, the x axis replaces the horizontal direction.
    """
    x, y = headings[:1], headings[1:2]
    horizontal_norm = squared_norm(headings[:2], 0).sqrt()
    horizontal = normalize_vectors(torch.cat([x.where(horizontal_norm**2 > MIN_SQUARED_NORM, 1.0), y]), 0)
    left = torch.cat([-horizontal[1:], horizontal[:1]])
    if len(headings) == 2:
        return torch.stack([horizontal, left])
    vertical = headings[2:]
    up = torch.cat([-vertical * horizontal, horizontal_norm])
    return torch.stack([headings, torch.cat([left, torch.zeros_like(vertical)]), up])


def project_onto_frame(frames: Tensor, vectors: list[Tensor]) -> Tensor:
    """Return the components [axes * len(vectors), n] of `vectors` [d, n], grouped by axis of `frames`."""
    return (frames[:, None] * torch.stack(vectors)).sum(2).flatten(0, 1)
