"""Installation with other Python versions, dependency versions and operating systems."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support.forked_process import build_command_program, run_forked, shares_forkserver
from tests.support.paths import REPOSITORY_ROOT
from tests.support.tiny_plans import TINY_OVERRIDES

# Imports flockwise again, with copies of `os` and `signal` that lack these names and without the Unix-only
# modules. Other libraries keep the originals, since they select their implementation by `sys.platform`.
REMOVE_UNIX_APIS = """
import importlib, os, pkgutil, signal, sys, types
import flockwise

def copy_module(module, excluded_names):
    copy = types.ModuleType(module.__name__)
    vars(copy).update({name: value for name, value in vars(module).items() if name not in excluded_names})
    return copy

module_names = [module.name for module in pkgutil.walk_packages(flockwise.__path__, "flockwise.")]
for name in module_names:
    importlib.import_module(name)
for name in ["flockwise", *module_names]:
    del sys.modules[name]

replacements = dict.fromkeys(["fcntl", "pwd", "resource"]) | {
    "os": copy_module(os, "killpg setsid getuid fork register_at_fork".split()),
    "signal": copy_module(signal, "SIGKILL SIGHUP SIGQUIT SIGALRM SIGUSR1 SIGUSR2 alarm setitimer".split()),
}
originals = {name: importlib.import_module(name) for name in replacements}
sys.modules.update(replacements)
for name in module_names:
    importlib.import_module(name)
sys.modules.update(originals)
assert sys.modules["flockwise.runtime.interruption"].SIGHUP is None
"""


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_install_rejects_old_python_before_creating_venv():
    for name in ("Makefile", "requirements.lock", "pyproject.toml", ".python-version"):
        shutil.copy(REPOSITORY_ROOT / name, name)
    interpreter = Path("python3.13")
    interpreter.write_text(f"#!{sys.executable}\nimport sys\nsys.version_info = (3, 13)\nexec(sys.argv[2])\n")
    interpreter.chmod(0o755)
    result = subprocess.run(["make", "install", f"PYTHON=./{interpreter}"], capture_output=True, text=True)
    assert result.returncode and "needs Python 3.14 or later" in result.stderr
    assert not Path(".venv").exists()


def test_lower_bounds_match_minor_versions_in_lock_file():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    pins = re.findall(
        r"^([\w.-]+)==([^;\s]+)", (REPOSITORY_ROOT / "requirements.lock").read_text(), re.MULTILINE
    )
    locked_versions = {canonicalize_name(name): Version(version) for name, version in pins}
    for requirement in map(Requirement, [*project["dependencies"], *extras["pettingzoo"], *extras["ray"]]):
        version = locked_versions[canonicalize_name(requirement.name)]
        (minimum,) = (Version(bound.version) for bound in requirement.specifier if bound.operator == ">=")
        assert version in requirement.specifier, requirement
        assert (minimum.major, minimum.minor) == (version.major, version.minor), requirement


@shares_forkserver
def test_package_imports_and_trains_without_apis_missing_on_windows(store):
    result = run_forked(
        REMOVE_UNIX_APIS + build_command_program(f"train {TINY_OVERRIDES} method.epochs=1 out=run")
    )
    assert result.returncode == 0, result.stderr
    assert Path("run/best.ckpt").exists()
