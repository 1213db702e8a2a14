"""The Numba kernels together with torch's transforms, forked processes, the disk cache and OpenMP."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import numba
import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock

from flockwise.ops import scatter
from flockwise.ops.mlp import apply_perceptron
from flockwise.ops.scatter import gather
from tests.support.kernels import apply_reference_mlp, sample_layers

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

TIMEOUT_SECONDS = 60
TRANSFORMS = {
    "hessian": lambda function, inputs: torch.autograd.functional.hessian(
        lambda values: function(values).square().sum(), inputs
    ),
    "jacrev": lambda function, inputs: torch.func.jacrev(function)(inputs),
    "jacfwd": lambda function, inputs: torch.func.jacfwd(function)(inputs),
    "compile": lambda function, inputs: torch.compile(function, backend="aot_eager", fullgraph=True)(inputs),
    "trace": torch.inference_mode()(
        lambda function, inputs: torch.jit.trace(function, torch.zeros_like(inputs))(inputs)
    ),
}


def run_in_forked_child(get_exit_code):
    """Return the exit code of a forked process that exits with `get_exit_code()`, or None on a timeout."""
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(get_exit_code()), daemon=True)
    child.start()
    child.join(TIMEOUT_SECONDS)
    exit_code = child.exitcode
    child.kill()
    return exit_code


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformed_kernels_match_plain_torch(name, monkeypatch):
    monkeypatch.setattr(scatter, "MIN_VALUES", 0)
    generator = torch.Generator().manual_seed(0)
    layers = [(weight.detach(), bias.detach()) for weight, bias in sample_layers([3, 5, 7, 1], generator)]
    inputs = torch.randn(3, 4, generator=generator)
    indices = torch.tensor([3, 0, 0, 2])
    actual = TRANSFORMS[name](lambda values: apply_perceptron(gather(values, indices), layers), inputs)
    expected = TRANSFORMS[name](lambda values: apply_reference_mlp(values[:, indices], layers), inputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_child_forked_during_compilation_does_not_deadlock():
    lock_acquired = threading.Event()

    def hold_compiler_lock():
        with global_compiler_lock:
            lock_acquired.set()
            time.sleep(0.5)

    threading.Thread(target=hold_compiler_lock).start()
    lock_acquired.wait()
    assert run_in_forked_child(lambda: numba.njit(lambda: 7)()) == 7


def test_changed_callee_invalidates_cached_kernel(tmp_path, monkeypatch):
    header = "from flockwise.ops.numba_runtime import kernel\n"
    (tmp_path / "caller.py").write_text(
        f"{header}from callee import inner\n@kernel()\ndef outer(): return inner()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for expected in (3, 20):
        (tmp_path / "callee.py").write_text(f"{header}@kernel()\ndef inner(): return {expected}")
        assert run_in_forked_child(lambda: importlib.import_module("caller").outer()) == expected
        assert list(tmp_path.glob("__pycache__/caller*.nbi"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the settings of GNU OpenMP")
def test_import_disables_openmp_spin_waiting():
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    command = [sys.executable, "-c", "import flockwise as fw; fw.Mobile"]
    process = subprocess.run(
        command, env=environment | {"OMP_DISPLAY_ENV": "VERBOSE"}, capture_output=True, text=True, check=True
    )
    assert "GOMP_SPINCOUNT = '0'" in process.stderr
