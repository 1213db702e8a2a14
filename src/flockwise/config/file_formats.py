"""The formats of input files, which their suffixes determine."""

from enum import Enum, auto
from pathlib import Path


class FileFormat(Enum):
    """The format of a layout, goals or map file."""

    CSV = auto()
    YAML = auto()
    IMAGE = auto()
    MOVINGAI_MAP = auto()
    MOVINGAI_SCENARIO = auto()


FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".yaml", ".yml"), FileFormat.YAML),
    **dict.fromkeys((".pgm", ".png", ".bmp", ".jpg", ".jpeg"), FileFormat.IMAGE),
    ".map": FileFormat.MOVINGAI_MAP,
    ".scen": FileFormat.MOVINGAI_SCENARIO,
}


def get_file_format(path: str | Path | None) -> FileFormat | None:
    """Return the format of `path`, which is CSV for any unknown suffix; None without a path."""
    return FORMATS_BY_SUFFIX.get(Path(path).suffix.lower(), FileFormat.CSV) if path else None
