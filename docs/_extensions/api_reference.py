"""Sphinx extension that writes `docs/api/`: an index of `flockwise.__all__`, and a page for each name."""

import inspect
import shutil
from functools import cached_property
from pathlib import Path
from typing import get_type_hints

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.typing import stringify_annotation

import flockwise

API_DIRECTORY = Path(__file__).parents[1] / "api"
INDEX_HEADER = """\
API reference
=============

These names of `flockwise` are public; all others may change. The manual uses `import flockwise as fw`.

.. currentmodule:: flockwise
"""
SUBJECT_BY_PACKAGE = {
    "scenarios": "Scenarios",
    "controllers": "Controllers and architectures",
    "world": "States, observations and messages",
    "network": "States, observations and messages",
    "ops": "States, observations and messages",
    "simulation": "Simulation and evaluation",
    "training": "Training methods and Lightning",
    "tracking": "Tracked runs",
    "checkpoints": "Checkpoints and trajectories",
    "reporting": "Comparisons and reports",
    "config": "Trainer and report settings",
    "visualization": "Plots and animation",
    "deploy": "Export and adapters",
    "adapters": "Export and adapters",
    "runtime": "Errors",
}


def group_names_by_subject() -> dict[str, list[str]]:
    """Return the public names, grouped by the subject of the package that defines each."""
    groups: dict[str, list[str]] = {subject: [] for subject in SUBJECT_BY_PACKAGE.values()}
    for name in flockwise.__all__:
        package = getattr(flockwise, name).__module__.split(".")[1]
        groups.setdefault(SUBJECT_BY_PACKAGE.get(package, package.capitalize()), []).append(name)
    return {subject: names for subject, names in groups.items() if names}


def list_settings(public_class: type) -> list[dict[str, str]]:
    """Return the name, type, default and description of each pydantic field of `public_class`."""
    fields = getattr(public_class, "model_fields", {})
    annotations = get_type_hints(public_class) if fields else {}  # without the `Annotated` metadata
    return [
        {
            "name": name,
            "type": stringify_annotation(annotations[name], "smart"),
            "default": "" if field.is_required() else repr(field.get_default(call_default_factory=True)),
            "description": field.description or "",
        }
        for name, field in fields.items()
    ]


def list_documented_members(public_class: type) -> list[str]:
    """Return the public members, except settings, documented in `public_class` or its flockwise bases."""
    names = set()
    for base in public_class.__mro__:
        if base.__module__.startswith("flockwise."):
            attribute_docs = ModuleAnalyzer.for_module(base.__module__).find_attr_docs()
            names.update(name for owner, name in attribute_docs if owner == base.__qualname__)
            names.update(name for name, member in vars(base).items() if _is_documented_method(member))
    names.difference_update(getattr(public_class, "model_fields", ()))
    return sorted(name for name in names if not name.startswith("_"))


def _is_documented_method(member: object) -> bool:
    is_method = inspect.isroutine(member) or isinstance(member, property | cached_property)
    return is_method and bool(member.__doc__)


def write_index(app: Sphinx, config: Config) -> None:
    """Replace `API_DIRECTORY` with an index page, from which autosummary generates the other pages."""
    lines = [INDEX_HEADER]
    for subject, names in group_names_by_subject().items():
        lines += [
            subject,
            "-" * len(subject),
            "",
            ".. autosummary::",
            "   :toctree:",
            "   :nosignatures:",
            "",
        ]
        lines += [*(f"   {name}" for name in names), ""]
    shutil.rmtree(API_DIRECTORY, ignore_errors=True)
    API_DIRECTORY.mkdir()
    (API_DIRECTORY / "index.rst").write_text("\n".join(lines), encoding="utf-8")


def set_template_context(app: Sphinx, config: Config) -> None:
    """Pass the settings and members of each public class to `_templates/autosummary/class.rst`."""
    classes = dict(inspect.getmembers(flockwise, inspect.isclass))
    config.autosummary_context = {
        "settings_by_class": {name: list_settings(value) for name, value in classes.items()},
        "members_by_class": {name: list_documented_members(value) for name, value in classes.items()},
    }


def prepend_empty_type(
    app: Sphinx, object_type: str, name: str, member: object, options: object, lines: list[str]
) -> None:
    """Prevent napoleon from parsing the text before a colon in an attribute's docstring as its type."""
    if object_type in ("attribute", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def replace_factory_defaults(
    app: Sphinx,
    object_type: str,
    name: str,
    member: object,
    options: object,
    signature: str | None,
    return_annotation: str | None,
) -> tuple[str, str | None] | None:
    """Replace a dataclass's `<factory>` defaults in `signature`, which Sphinx cannot parse, with `...`."""
    if signature and "<factory>" in signature:
        return signature.replace("<factory>", "..."), return_annotation
    return None


def setup(app: Sphinx) -> None:
    """Load autosummary, and register the event handlers."""
    app.setup_extension("sphinx.ext.autosummary")
    app.connect("config-inited", write_index)
    app.connect("config-inited", set_template_context)
    app.connect("autodoc-process-docstring", prepend_empty_type, priority=400)  # napoleon's is 500
    app.connect("autodoc-process-signature", replace_factory_defaults)
