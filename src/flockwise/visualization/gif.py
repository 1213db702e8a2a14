"""Encoding of rendered frames as a compact GIF."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from flockwise.runtime.files import write_bytes
from flockwise.runtime.provenance import GENERATOR_MARKER

PALETTE_SIZE = 128  # with fewer colours, translucent obstacles merge with their background
BACKGROUND_PIXEL = (0, 0)


def write_gif(path: str | Path, frames: Iterator[Image.Image], durations_ms: list[int]) -> None:
    """Write the RGB `frames` to `path` as a looping GIF, using the palette of the first frame.

    With a single palette, static regions do not flicker and are stored only once.
    """
    first_frame = next(frames)
    palette = first_frame.quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
    buffer = io.BytesIO()
    _quantize_frame(first_frame, palette).save(
        buffer,
        "GIF",
        save_all=True,
        append_images=(_quantize_frame(frame, palette) for frame in frames),
        duration=durations_ms,
        loop=0,
        comment=GENERATOR_MARKER,
    )
    write_bytes(path, buffer.getvalue())


def _quantize_frame(frame: Image.Image, palette: Image.Image) -> Image.Image:
    """Return `frame` in the colours of `palette`, with its exact background colour."""
    indexed = frame.quantize(palette=palette, dither=Image.Dither.NONE)
    # Pillow's colour matching is approximate, and may map the background to a pale grey.
    colours = np.array(indexed.getpalette(), np.uint8).reshape(-1, 3)
    colours[np.asarray(indexed)[BACKGROUND_PIXEL]] = np.asarray(frame)[BACKGROUND_PIXEL]
    indexed.putpalette(colours.tobytes())
    return indexed
