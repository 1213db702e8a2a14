"""Digests that identify settings and user code. Runs store them, so their values must not change."""

import hashlib
import json
from types import CodeType, FunctionType

import numpy as np
from torch import Tensor

from flockwise.checkpoints.input_files import compute_file_digests, get_input_files
from flockwise.config.scenarios import Conditions
from flockwise.scenarios.task import Task
from flockwise.world.resolution import DERIVED_KEY

RESULTS_VERSION: int = 3
"""The version of the numerical results of flockwise's simulator, controllers and training.

It is part of the keys of the expert cache and of reusable runs. Increment it whenever the same settings and
seed give other results; `tests/regression/test_results_version.py` fails until then.
"""

FORMAT_4_DEFAULTS = {"building": None, "floor": None, "lifelong": False, "routing": False}
LIBRARY_PACKAGES = {"flockwise", "torch", "torch_geometric", "numpy", "pydantic", "abc", "builtins", "typing"}
# Class attributes that do not affect behaviour.
METADATA_PREFIXES = ("__pydantic", "__module__", "__doc__", "__firstlineno__", "__annotat", "model_config")


def compute_digest(*values: object) -> str:
    """Return a digest of 16 hexadecimal digits for the JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def compute_scenario_digest(scenario: Task) -> str:
    """Return a digest of the settings of `scenario`, with each input file's content instead of its path.

    Settings that an earlier format lacks are omitted at their defaults, so that its digests stay valid.
    """
    defaults = (Conditions().model_dump() | FORMAT_4_DEFAULTS).items()
    settings = {name: value for name, value in scenario.to_spec().items() if (name, value) not in defaults}
    if "cell_size" in settings.pop(DERIVED_KEY):
        del settings["cell_size"]
    return compute_digest(settings | compute_file_digests(get_input_files(scenario)))


def compute_code_digest(cls: type) -> str:
    """Return a digest of the user-defined members of `cls`, and of the globals that they reference.

    It hashes bytecode, because a class from a notebook has no source file, and because an unrelated edit in
    a script must not change the digest.
    """
    return compute_digest(_serialize_value(cls, {}))


def list_user_classes(cls: type) -> list[type]:
    """Return the classes in the MRO of `cls` that are not defined in `LIBRARY_PACKAGES`."""
    return [base for base in cls.__mro__ if _is_user_defined(base)]


def _is_user_defined(definition: type | FunctionType) -> bool:
    return definition.__module__.partition(".")[0] not in LIBRARY_PACKAGES


def _serialize_value(value: object, visited: dict[int, object]) -> object:
    """Return JSON-serializable data that changes with the behaviour of `value`. `visited` breaks cycles."""
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, tuple):
        return [_serialize_value(item, visited) for item in value]
    if isinstance(value, slice):
        return _serialize_value((value.start, value.stop, value.step), visited)
    if isinstance(value, set | frozenset):
        return sorted(str(_serialize_value(item, visited)) for item in value)
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return _serialize_value(value.tolist(), visited)
    if id(value) in visited:
        return None
    visited[id(value)] = value  # the reference prevents another object from reusing the id
    if isinstance(value, list | dict):
        return _serialize_value(tuple(value.items() if isinstance(value, dict) else value), visited)
    if isinstance(value, type):
        return [
            (name, _serialize_value(member, visited))
            for base in list_user_classes(value)
            for name, member in list(vars(base).items())
            if not name.startswith(METADATA_PREFIXES)
        ]
    if isinstance(value, property):
        return _serialize_value(value.fget, visited)
    if isinstance(value, staticmethod | classmethod):
        return _serialize_value(value.__func__, visited)
    if isinstance(value, FunctionType) and _is_user_defined(value):
        closure = tuple(cell.cell_contents for cell in value.__closure__ or ())
        bound_values = _serialize_value((value.__defaults__, closure), visited)
        return _serialize_code(value.__code__, value.__globals__, visited), bound_values
    return None


def _serialize_code(code: CodeType, namespace: dict[str, object], visited: dict[int, object]) -> object:
    """Return the bytecode, names and constants of `code`, and the values of its names in `namespace`."""
    constants = [
        _serialize_code(constant, namespace, visited)
        if isinstance(constant, CodeType)
        else _serialize_value(constant, visited)
        for constant in code.co_consts
    ]
    global_values = [_serialize_value(namespace.get(name), visited) for name in code.co_names]
    return code.co_code.hex(), code.co_names, constants, global_values
