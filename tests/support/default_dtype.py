"""Changing torch's process-wide default dtype, as a user's program may."""

from contextlib import contextmanager

import torch


@contextmanager
def use_default_float64():
    """Set torch's default dtype to float64 for the duration of the block."""
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)
