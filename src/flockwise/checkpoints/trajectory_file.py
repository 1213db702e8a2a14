"""The trajectory file format: a `.npz` archive of named arrays, with the settings as JSON."""

import difflib
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flockwise.checkpoints.archives import require_known_format, require_memory_to_read
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import require_file, stage_file
from flockwise.runtime.limits import MAX_COORDINATE, MAX_SPEED

FORMAT_VERSION = 4
"""Version 2 adds a third axis, `alive` and the task arrays, 3 the derived fields, and 4 `FORMAT_4_NAMES`."""

VECTOR_NAMES = ("positions", "velocities", "actions", "references")
FORMAT_4_NAMES = ("headings", "yielding")  # in an earlier format, a task's array may have such a name
SCALAR_NAMES = ("alive", *FORMAT_4_NAMES)
STANDARD_NAMES = (*VECTOR_NAMES, *SCALAR_NAMES, "cost", "keys")
RESERVED_NAMES = (*STANDARD_NAMES, "format_version", "settings")
DTYPES = {"positions": np.float64, "keys": np.int64, "alive": np.bool_, "yielding": np.bool_}  # else float32
MAX_HEADING = 1e6  # rad; a user's headings need not be wrapped
MISSPELLING_SIMILARITY = 0.75  # the minimum `difflib` ratio, from 0 to 1


class TrajectoryContent(NamedTuple):
    """The content of a trajectory file."""

    standard_arrays: Mapping[str, Tensor]
    """The arrays whose names are in `STANDARD_NAMES`."""
    task_arrays: Mapping[str, Tensor]
    """The other numeric arrays, [episodes, ...] each."""
    settings: dict[str, Any] | None


def write_trajectory_file(path: str | Path, content: TrajectoryContent) -> None:
    """Write `content` to `path` atomically."""
    for name in content.task_arrays:
        if name.lower() in RESERVED_NAMES:
            raise FlockwiseError(f"'{name}' is a reserved name in a trajectory file; rename the task's array")
    tensors = {**content.standard_arrays, **content.task_arrays}
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in tensors.items()}
    with stage_file(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, settings=json.dumps(content.settings), **arrays)


def read_trajectory_file(path: str | Path) -> TrajectoryContent:
    """Read and validate the file at `path`, and convert its standard arrays to their `DTYPES`."""
    file = require_file(path, "trajectory")
    try:
        with zipfile.ZipFile(file) as archive:
            require_memory_to_read(archive, path, "save fewer episodes or steps in it")
        arrays, extra_arrays = _read_arrays(file)
        version = int(arrays.pop("format_version", FORMAT_VERSION))
        settings = json.loads(str(arrays.pop("settings", "null")))
    except FlockwiseError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy raise unrelated exception types
        raise FlockwiseError(f"'{path}' is truncated or not a trajectory (.npz) file: {error}") from None
    require_known_format(version, FORMAT_VERSION, f"trajectory '{path}'")
    try:
        if settings is None:
            _check_spelling(arrays, extra_arrays)
        _check_arrays(arrays)
        _check_settings(settings)
    except FlockwiseError as error:
        raise FlockwiseError(f"trajectory '{path}': {error}") from None
    standard_arrays = {
        name: torch.from_numpy(array.astype(DTYPES.get(name, np.float32), copy=False))
        for name, array in arrays.items()
    }
    episode_shape = arrays["positions"].shape[:1]
    task_arrays = {name: array for name, array in extra_arrays.items() if array.shape[:1] == episode_shape}
    return TrajectoryContent(standard_arrays, task_arrays, settings)


def _read_arrays(file: Path) -> tuple[dict[str, np.ndarray], dict[str, Tensor]]:
    """Return the arrays in `file` that have `RESERVED_NAMES`, in any case, and its other numeric arrays."""
    arrays = {}
    extra_arrays = {}
    with np.load(file, allow_pickle=False) as archive:
        version = int(archive.get("format_version", FORMAT_VERSION))
        reserved_names = set(RESERVED_NAMES).difference(FORMAT_4_NAMES if version < 4 else ())
        for name in archive:
            if name.lower() in reserved_names:
                arrays[name.lower()] = archive[name]
                continue
            with suppress(TypeError, ValueError):  # string and object arrays are ignored
                extra_arrays[name] = torch.from_numpy(archive[name])
    return arrays, extra_arrays


def _check_spelling(arrays: dict[str, np.ndarray], extra_arrays: dict[str, Tensor]) -> None:
    """Raise `FlockwiseError` if a name in `extra_arrays` resembles a required name that `arrays` lacks."""
    # A replay does not read `actions`.
    missing_names = [name for name in VECTOR_NAMES if name not in arrays and name != "actions"]
    for name in extra_arrays:
        if matches := difflib.get_close_matches(name.lower(), missing_names, cutoff=MISSPELLING_SIMILARITY):
            raise FlockwiseError(
                f"it has an array '{name}' but none named '{matches[0]}'; rename or remove it"
            )


def _check_arrays(arrays: dict[str, np.ndarray]) -> None:
    """Raise `FlockwiseError` if `arrays` lacks a required array, or has an invalid dtype, shape or value."""
    for name in ("positions", "velocities"):
        if name not in arrays:
            raise FlockwiseError(f"it has no array named '{name}'")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
            raise FlockwiseError(f"'{name}' does not contain real numbers")
    shape = arrays["positions"].shape
    for name in VECTOR_NAMES:
        if name in arrays:
            _check_vectors(name, arrays[name], shape)
    for name in ("cost", "keys"):
        if name in arrays and arrays[name].shape != shape[:1]:
            raise FlockwiseError(f"'{name}' has shape {arrays[name].shape}, not [episode]")
    for name in SCALAR_NAMES:
        if name in arrays and arrays[name].shape != shape[:3]:
            raise FlockwiseError(f"'{name}' has shape {arrays[name].shape}, not [episode, step, agent]")
    if "headings" in arrays:
        _check_range("headings", arrays["headings"], MAX_HEADING)


def _check_vectors(name: str, vectors: np.ndarray, positions_shape: tuple[int, ...]) -> None:
    shape = vectors.shape
    if len(shape) != 4 or shape[3] not in (2, 3) or not vectors.size:
        raise FlockwiseError(f"'{name}' has shape {shape}, not [episode, step, agent, 2 or 3]")
    if shape[0] != positions_shape[0] or shape[2:] != positions_shape[2:]:
        raise FlockwiseError(
            f"'{name}' has shape {shape}, which does not match the positions' {positions_shape}"
        )
    _check_range(name, vectors, MAX_COORDINATE if name == "positions" else MAX_SPEED)


def _check_range(name: str, values: np.ndarray, limit: float) -> None:
    if not max(-float(values.min()), float(values.max())) <= limit:
        raise FlockwiseError(f"'{name}' contains NaN or a value beyond ±{limit:g}")


def _check_settings(settings: object) -> None:
    if settings is not None and not (
        isinstance(settings, dict) and isinstance(settings.get("scenario"), dict)
    ):
        raise FlockwiseError("'settings' is not a JSON object with a 'scenario' object")
