"""A spatial hash grid whose cells list the regions that overlap them, for point-in-region queries."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from flockwise.ops.capacity import Capacities, combine_masks, expand_counts

ENTRIES_PER_ITEM = 32  # limit per region and query point; above it the cell size is doubled
MIN_ENTRIES = 2**16
# A cell's key is the sum of its episode and coordinates times these factors, modulo 2**64.
EPISODE_FACTOR = 0x1E3779B97F4A7C15
AXIS_FACTORS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F)


class Lookup(NamedTuple):
    """The cell keys and buckets of query points. Each field is [points]."""

    keys: Tensor
    first_entries: Tensor
    """The first entry of the point's bucket."""
    counts: Tensor
    """The number of entries in that bucket."""


@dataclass(frozen=True)
class Grid:
    """An entry is a pair of a region and a cell. Entries are sorted into buckets by the cell's key."""

    cell_size: float
    bucket_bits: int
    starts: Tensor
    """[buckets + 1]: the index of each bucket's first entry."""
    keys: Tensor
    """The cell key of each entry, [entries]."""
    regions: Tensor
    """The region index of each entry, [entries]."""

    @classmethod
    def from_boxes(cls, lows: Tensor, highs: Tensor, episodes: Tensor, cell_size: float, points: int) -> Self:
        """Build a grid of axis-aligned boxes with corners [d, regions], in `episodes` [regions]."""
        limit = max(MIN_ENTRIES, ENTRIES_PER_ITEM * (len(episodes) + points))
        while (spans := (highs / cell_size).floor() - (lows / cell_size).floor() + 1).prod(0).sum() > limit:
            cell_size *= 2
        (regions, _), offsets = expand_counts(spans.prod(0).long())
        cells = []
        for first, span in zip((lows / cell_size).floor().long(), spans.long(), strict=True):
            cells.append(first[regions] + offsets % span[regions])
            offsets = offsets // span[regions]
        keys = _hash_cells(torch.stack(cells), episodes[regions])
        bits = len(keys).bit_length() + 1
        buckets, order = _compute_buckets(keys, bits).sort(stable=True)
        counts = buckets.bincount(minlength=2**bits)
        # Padded to a power of two, so that batches of similar size share a compiled step.
        padding = 0, 2 ** (bits - 1) - len(keys)
        return cls(
            cell_size,
            bits,
            pad(counts.cumsum(0), (1, 0)),
            pad(keys[order], padding),
            pad(regions[order], padding),
        )

    def find_buckets(self, points: Tensor, episodes: Tensor) -> Lookup:
        """Return the buckets of `points` [d, ...], whose `episodes` broadcast to [...]."""
        keys = _hash_cells((points / self.cell_size).floor().long(), episodes).flatten()
        buckets = _compute_buckets(keys, self.bucket_bits)
        first_entries = self.starts.index_select(0, buckets)
        return Lookup(keys, first_entries, self.starts[1:].index_select(0, buckets) - first_entries)

    def find_candidates(
        self, lookup: Lookup, capacities: Capacities | None = None, name: str = ""
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return points, ascending, regions and a mask, [pairs] each.

        The valid pairs share a cell, and include every pair in which the region contains the point.
        """
        (points, mask), offsets = expand_counts(lookup.counts, capacities, name)
        entries = lookup.first_entries.index_select(0, points) + offsets
        is_same_cell = self.keys.index_select(0, entries) == lookup.keys.index_select(0, points)
        return points, self.regions.index_select(0, entries), combine_masks(mask, is_same_cell)


def _hash_cells(cells: Tensor, episodes: Tensor) -> Tensor:
    terms = (coordinate * factor for coordinate, factor in zip(cells, AXIS_FACTORS, strict=False))
    return sum(terms, episodes * EPISODE_FACTOR)


def _compute_buckets(keys: Tensor, bits: int) -> Tensor:
    """Return the highest `bits` bits of `keys`, which depend on all coordinates."""
    return (keys >> (64 - bits)) & (2**bits - 1)
