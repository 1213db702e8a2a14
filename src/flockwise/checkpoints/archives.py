"""Size and version checks that all stored file formats share."""

import zipfile

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import require_memory

COPY_COUNT = 2  # the arrays as read, and after conversion


def require_memory_to_read(archive: zipfile.ZipFile, source: object, hint: str) -> None:
    """Raise `FlockwiseError`, naming `source` and `hint`, if the uncompressed `archive` exceeds memory."""
    uncompressed_bytes = sum(entry.file_size for entry in archive.infolist())
    require_memory(COPY_COUNT * uncompressed_bytes, f"reading '{source}'", hint)


def require_known_format(version: int, latest_version: int, subject: str) -> None:
    """Raise `FlockwiseError`, naming `subject`, if `version` is greater than `latest_version`."""
    if version > latest_version:
        raise FlockwiseError(f"{subject} has the newer format {version}; upgrade flockwise")
