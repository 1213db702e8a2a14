"""The benchmarks' references to flockwise internals and to the docs. No test here runs a benchmark."""

import importlib
import pkgutil

import pytest

import benchmarks
from benchmarks import DOCS_DIRECTORY, ROOT_DIRECTORY, results, speed, throughput, tricks

MODULES_WITH_EXTRA_DEPENDENCIES = {"jax_peer", "orca"}


def test_modules_import_and_part_targets_resolve():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name not in MODULES_WITH_EXTRA_DEPENDENCIES:
            importlib.import_module(f"benchmarks.{module.name}")
    for target in (*speed.PARTS.values(), throughput.WORKLOAD_TARGET):
        assert callable(pkgutil.resolve_name(target))


@pytest.mark.parametrize("optimization", tricks.OPTIMIZATIONS, ids=lambda optimization: optimization.label)
def test_optimization_target_is_bound_in_patched_namespaces(optimization):
    for namespace in optimization.namespaces:
        assert getattr(namespace, optimization.target.__name__) is optimization.target


def test_docs_have_marker_for_each_generated_table():
    markers = [
        *((DOCS_DIRECTORY / page, name) for name, page in speed.DOCS_PAGES.items()),
        *((DOCS_DIRECTORY / table.page, name) for name, table in results.TABLES.items()),
        *((ROOT_DIRECTORY / "README.md", name) for name in results.README_TABLES),
    ]
    for path, name in markers:
        assert f"<!-- {name} -->" in path.read_text(encoding="utf-8"), path
