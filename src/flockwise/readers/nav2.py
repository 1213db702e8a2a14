"""Reading of Nav2 and ROS maps: a YAML file and the image that it names. The rules are those of Nav2."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from flockwise.config.base import Fraction, Positive
from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.readers.input_file import MEBIBYTE, FileVersion, get_file_version, read_input_file
from flockwise.readers.occupancy_grid import OccupancyGrid
from flockwise.readers.yaml_document import load_yaml, validate_duplicate_keys
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import MAX_COORDINATE
from flockwise.runtime.process_state import ignore_warnings

MAX_YAML_BYTES = MEBIBYTE
MAX_PIXEL_COUNT = 2**26
IMAGE_FORMATS = ("PPM", "PNG", "BMP")  # Pillow's PPM includes PGM
WHITE = 255
GRAY_LEVELS_PER_16_BIT = 257

Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Mode = Annotated[
    Literal["trinary", "scale", "raw"],
    BeforeValidator(lambda mode: mode.lower() if isinstance(mode, str) else mode),
]


class MapMetadata(BaseModel):
    """The entries of a map's YAML file. Any other entry is ignored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    image: str
    resolution: Positive
    origin: tuple[Coordinate, Coordinate, Coordinate]
    negate: bool
    occupied_thresh: Fraction
    free_thresh: Fraction
    mode: Mode = "trinary"

    def compute_free_levels(self) -> NDArray[np.bool_]:
        """Return [256]: whether an opaque pixel of each gray level is free."""
        levels = np.arange(WHITE + 1)
        if self.mode == "raw":
            return levels / 100 <= self.free_thresh
        return (levels if self.negate else WHITE - levels) / WHITE <= self.free_thresh


def read_nav2_map(path: str | Path) -> OccupancyGrid:
    """Return the grid of the map whose YAML file is `path`, cached for each version of both files.

    Raises:
        FlockwiseError: If either file is missing, invalid or too large.
    """
    image_path = _find_image(path)
    version = get_file_version(image_path, f"map '{path}': its image")
    try:
        return _read_grid(version, _read_metadata(path))
    except UnidentifiedImageError:
        reason = "it is not a valid PGM, PNG or BMP file"
    except Image.DecompressionBombError:
        reason = f"it is past the limit of {MAX_PIXEL_COUNT:,} pixels"
    except (OSError, SyntaxError, ValueError) as error:  # Pillow raises each of them for corrupt data
        reason = str(error)
    raise FlockwiseError(f"map '{path}': cannot use its image '{image_path}': {reason}")


def list_file_parts(path: str | Path, setting: str) -> list[str | Path]:
    """Return the files that hold the content of the input file `setting`: `path`, and a Nav2 map's image."""
    if setting == "map" and get_file_format(path) is FileFormat.YAML:
        with suppress(FlockwiseError):  # a user's scenario may have a `map` in another YAML format
            return [path, _find_image(path)]
    return [path]


def _find_image(path: str | Path) -> Path:
    return Path(path).expanduser().parent / _read_metadata(path).image


def _read_metadata(path: str | Path) -> MapMetadata:
    return read_input_file(path, "map", MAX_YAML_BYTES, _parse_metadata)


def _parse_metadata(text: str) -> MapMetadata:
    content = load_yaml(text)
    if not isinstance(content, dict):
        raise ValueError("it has no entries such as 'image:' and 'resolution:', as a Nav2 map has")
    entries = {key: content[key] for key in MapMetadata.model_fields if key in content}
    try:
        metadata = MapMetadata(**entries)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = first_error["loc"][0]
        if key not in entries:
            raise ValueError(f"it has no '{key}:', which a Nav2 map needs") from None
        reason = "it must be [x, y, yaw], in metres and radians" if key == "origin" else first_error["msg"]
        raise ValueError(f"'{key}' is invalid: {reason}") from None
    validate_duplicate_keys(content, lambda key, value: value == entries.get(key, value), "the map")
    if metadata.free_thresh > metadata.occupied_thresh:
        raise ValueError(
            f"free_thresh={metadata.free_thresh:g} exceeds occupied_thresh={metadata.occupied_thresh:g}"
        )
    return metadata


@lru_cache(maxsize=2)
def _read_grid(image_version: FileVersion, metadata: MapMetadata) -> OccupancyGrid:
    with (
        ignore_warnings(Image.DecompressionBombWarning),  # `MAX_PIXEL_COUNT` is lower than Pillow's limit
        Image.open(image_version.path, formats=IMAGE_FORMATS) as image,
    ):
        if image.width * image.height > MAX_PIXEL_COUNT:
            raise Image.DecompressionBombError
        is_free = metadata.compute_free_levels()[_read_gray_levels(image)]
        if image.has_transparency_data:
            is_free &= np.asarray(image.convert("RGBA").getchannel("A")) == WHITE
    x, y, yaw = metadata.origin
    return OccupancyGrid(is_free[::-1].T, metadata.resolution, (x, y), yaw)


def _read_gray_levels(image: Image.Image) -> NDArray[np.integer]:
    """Return the 8-bit gray level of each pixel, [rows, columns]."""
    if image.mode.startswith("I"):  # `convert` would clip 16-bit levels instead of scaling them
        return np.asarray(image) // GRAY_LEVELS_PER_16_BIT
    return np.asarray(image.convert("LA").getchannel("L"))
