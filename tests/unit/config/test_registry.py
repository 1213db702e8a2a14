"""The registries of scenarios, models and methods."""

from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from flockwise.config.registry import METHODS, MODELS, SCENARIOS, Registry

PLUGIN_SOURCE = """
import warnings
import torch

@torch.jit.script  # as PyG does
def double_value(value):
    return 2 * value

warnings.warn("from the plug-in")
"""


@pytest.mark.parametrize("registry", [SCENARIOS, MODELS, METHODS], ids=lambda registry: registry.category)
def test_settings_class_describes_all_fields_of_built_in_class(registry):
    for name in registry.built_in:
        settings_class = registry.get_settings_class(name)
        assert registry.build({"name": name}).model_dump() == settings_class().model_dump()
        assert all(field.description for field in settings_class.model_fields.values())


def test_plugin_import_suppresses_only_torch_script_warning(monkeypatch):
    Path("scripted.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    entry_point = EntryPoint("scripted", "scripted:double_value", "flockwise.models")
    monkeypatch.setattr(Registry, "plugins", [entry_point])
    with pytest.warns(Warning) as records:
        Registry("model", {}).load("scripted")
    assert [str(record.message) for record in records] == ["from the plug-in"]
