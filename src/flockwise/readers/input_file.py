"""Cached reading of text input files, with errors that name the file."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import require_file

SAMPLE_PREFIX = "sample:"
MEBIBYTE = 2**20
CACHE_SIZE = 8  # enough for a layout, goals and a map, each parsed in 2-D and in 3-D


class FileVersion(NamedTuple):
    """A cache key that changes when a file is modified."""

    path: Path
    modified_nanoseconds: int
    byte_count: int


def resolve_sample_path(path: str) -> str:
    """Return the path of the package's sample file if `path` is `sample:NAME`, and otherwise `path`."""
    if not path.startswith(SAMPLE_PREFIX):
        return path
    return str(files("flockwise") / "samples" / path.removeprefix(SAMPLE_PREFIX))


def get_file_version(path: str | Path, setting: str) -> FileVersion:
    """Return the version of the file at `path`. If it is missing, the error names `setting`."""
    file = require_file(path, setting)
    status = file.stat()
    return FileVersion(file.resolve(), status.st_mtime_ns, status.st_size)


def read_input_file[Content](
    path: str | Path, setting: str, max_bytes: int, parse: Callable[..., Content], *options: Hashable
) -> Content:
    """Return `parse(text, *options)` for the file at `path`, cached for each version of the file.

    Callers share the result, so they must not modify it.

    Raises:
        FlockwiseError: If the file is unreadable, exceeds `max_bytes` or is not UTF-8, or if `parse` raises
            `ValueError`. The message names `setting` and `path`.
    """
    version = get_file_version(path, setting)
    if version.byte_count > max_bytes:
        raise FlockwiseError(f"{setting} '{path}' is larger than the limit of {max_bytes // MEBIBYTE:,} MiB")
    try:
        return _parse_file(version, parse, options)
    except UnicodeDecodeError:
        raise FlockwiseError(
            f"{setting} '{path}' is not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')"
        ) from None
    except OSError as error:
        raise FlockwiseError(f"cannot read {setting} '{path}': {error.strerror}") from None
    except ValueError as error:
        raise FlockwiseError(f"{setting} '{path}': {error}") from None


@lru_cache(maxsize=CACHE_SIZE)
def _parse_file(version: FileVersion, parse: Callable[..., Any], options: tuple[Hashable, ...]) -> Any:
    return parse(version.path.read_text(encoding="utf-8-sig"), *options)
