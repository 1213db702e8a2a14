"""Atomic file writes, which overwrite only files that flockwise generated."""

import csv
import errno
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import defer_signals
from flockwise.runtime.provenance import is_generated_file

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def require_file(path: str | Path, description: str) -> Path:
    """Return `path` with `~` expanded, or raise an error that starts with `description` if it is no file."""
    path = Path(path).expanduser()
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise FlockwiseError(f"{description} '{path}' {problem}")
    return path


def require_replaceable(path: str | Path, first_line: bytes | None = None) -> None:
    """Raise `FlockwiseError` if `path` exists and is not a generated file or one starting with `first_line`.

    Every write in this module runs this check. A new file format passes it if `provenance.GENERATOR_MARKER`
    is near the start of the file.
    """
    path = Path(path)
    try:
        if not path.exists():
            return
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a directory")
        if path.is_file() and (is_generated_file(path) or _has_prefix(path, first_line)):
            return
    except OSError as error:
        raise FlockwiseError(f"cannot write {path}: {error.strerror}") from None
    raise FlockwiseError(
        f"'{path}' was not written by flockwise, which will not replace it; choose another name, or remove it"
    )


def require_writable(path: Path) -> None:
    """Create the parent directory of `path`, and raise `FlockwiseError` if a write to `path` would fail."""
    require_replaceable(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise FlockwiseError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def stage_file(path: str | Path, first_line: bytes | None = None) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds.

    It has the directory and suffix of `path`. `first_line` is passed to `require_replaceable`.
    """
    path = Path(path).expanduser()
    require_replaceable(path, first_line)
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    with defer_signals():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        except OSError as error:
            raise FlockwiseError(f"cannot write {path}: {error.strerror or error}") from error
        finally:
            with suppress(OSError):
                temporary_path.unlink()


def write_bytes(path: str | Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with stage_file(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_csv(path: str | Path, header: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to `path` atomically, with formulas escaped and NaN as an empty cell."""
    column_names = list(header)
    first_line = ",".join(column_names).encode() + b"\r\n"
    with (
        stage_file(path, first_line) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        csv.writer(file).writerows(map(_format_cell, row) for row in [column_names, *rows])


def _format_cell(value: object) -> object:
    """Return "" for NaN, and prefix an apostrophe to a string that a spreadsheet would evaluate."""
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value if value == value else ""


def _has_prefix(path: Path, prefix: bytes | None) -> bool:
    with path.open("rb") as file:
        return prefix is not None and file.read(len(prefix)) == prefix
