"""Counter-based random numbers for faults: a hash of a key, a purpose string and the step.

A stateful generator's sequence would shift whenever a controller changed the graph. Hashing gives every
controller the same faults, independent of the batch and the device.
"""

import math
import zlib

import torch
from torch import Tensor

# The constants of SplitMix64, as signed integers.
FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64
STEP_BITS = 30
MANTISSA_BITS = 23  # of a float32


def _shift_right(bits: Tensor, bit_count: int) -> Tensor:
    """Return the logical right shift of `bits`, which torch lacks."""
    return (bits >> bit_count) & (2 ** (64 - bit_count) - 1)


def mix_keys(keys: Tensor, salt: Tensor | int) -> Tensor:
    """Return int64 keys derived from `keys` and `salt` by SplitMix64."""
    bits = keys + salt
    bits = (bits ^ _shift_right(bits, 30)) * FIRST_MULTIPLIER
    bits = (bits ^ _shift_right(bits, 27)) * SECOND_MULTIPLIER
    return bits ^ _shift_right(bits, 31)


def _generate_bits(keys: Tensor, purpose: str, step: int | Tensor) -> Tensor:
    return mix_keys(keys, zlib.crc32(purpose.encode()) << STEP_BITS | step)


def _map_to_unit_interval(bits: Tensor) -> Tensor:
    return ((bits & (2**MANTISSA_BITS - 1)).float() + 0.5) / 2**MANTISSA_BITS


def sample_uniform(keys: Tensor, purpose: str, step: int | Tensor = 0) -> Tensor:
    """Return one uniform sample in (0, 1) per key."""
    return _map_to_unit_interval(_generate_bits(keys, purpose, step))


def sample_normal(keys: Tensor, purpose: str, step: int | Tensor, size: int) -> Tensor:
    """Return [..., size]: one standard normal vector per key."""
    hashes = [_generate_bits(keys, purpose, step)]
    while 2 * len(hashes) < size:
        hashes.append(mix_keys(hashes[-1], len(hashes)))
    halves = [half for bits in hashes for half in (bits, bits >> 32)]
    uniforms = _map_to_unit_interval(torch.stack(halves[:size]))
    return (math.sqrt(2) * torch.erfinv(2 * uniforms - 1)).movedim(0, -1)
