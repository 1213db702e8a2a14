"""Spawning the local ranks of a DDP training, from a script, a notebook or a sweep's worker.

Lightning's `DDPStrategy` detects these ranks as it does under `torchrun`. Its built-in launchers do not cover
these callers: `ddp` runs the whole script again, `ddp_spawn` raises in a notebook, and `ddp_notebook` forks,
which fails once CUDA is initialized. The last two also leave `MASTER_PORT` in the caller's environment.
"""

import logging
import multiprocessing
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException, start_processes
from tqdm import tqdm

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import write_bytes
from flockwise.runtime.interruption import exit_if_interrupted, restore_default_signal_handlers
from flockwise.runtime.limits import describe_out_of_memory
from flockwise.runtime.process_state import (
    PYG_IMPORT_WARNING,
    ReferenceCountedContext,
    ignore_warnings,
    override_environment,
    override_log_level,
)

POLL_INTERVAL_SECONDS = 0.1
RANK_VARIABLES = {"TORCH_CPP_LOG_LEVEL": "ERROR"}  # DDP warns about a step without unused parameters
FUNCTION_FILE = "function.pickle"
ERROR_SUFFIX = ".error"


def check_ranks_can_start(classes: Iterable[type]) -> None:
    """Raise `FlockwiseError` if this process cannot spawn ranks, or if they could not import `classes`."""
    for cls in classes:
        if not hasattr(sys.modules.get(cls.__module__), "__file__") or "<locals>" in cls.__qualname__:
            raise FlockwiseError(
                f"other processes cannot import {cls.__name__}; define it at the top level of a file, "
                "or set trainer.processes=1"
            )
    if multiprocessing.current_process().daemon:
        raise FlockwiseError(
            "a multiprocessing.Pool's worker cannot start processes; use a ProcessPoolExecutor, "
            "or set trainer.processes=1"
        )


def run_in_ranks(function: Callable[[], None], processes: int) -> None:
    """Call `function` in `processes` new processes and wait for them. No process outlives this call.

    A rank's `FlockwiseError` is raised here with its original type. Running out of memory and the death of a
    rank raise `FlockwiseError` too. Any other exception raises torch's `ProcessRaisedException`.
    """
    with tempfile.TemporaryDirectory() as directory_name, _SPAWN_CONTEXT:
        directory = Path(directory_name)
        # Pickled separately, because torch's pickler would put the weights in memory shared by all ranks.
        (directory / FUNCTION_FILE).write_bytes(pickle.dumps(function))
        ranks = start_processes(
            _run_rank, (directory, LightningEnvironment().main_port), processes, join=False
        )
        try:
            while not ranks.join(POLL_INTERVAL_SECONDS):
                exit_if_interrupted()
        except ProcessRaisedException:
            # The first rank to exit may only have lost its connection to the rank that failed.
            if error_paths := sorted(directory.glob(f"[!.]*{ERROR_SUFFIX}")):
                raise pickle.loads(error_paths[0].read_bytes()) from None
            raise
        except ProcessExitedException as error:
            raise FlockwiseError(f"a training process stopped: {error}") from None
        finally:
            for process in ranks.processes:
                process.kill()
                process.join()


def _run_rank(local_rank: int, directory: Path, port: int) -> None:
    restore_default_signal_handlers()
    tqdm.set_lock(threading.RLock())  # the default lock is a system semaphore, which a killed rank would leak
    os.environ.update(LOCAL_RANK=str(local_rank), MASTER_PORT=str(port))
    with _save_user_error(directory / f"{local_rank}{ERROR_SUFFIX}"):
        with ignore_warnings(message=PYG_IMPORT_WARNING):
            function = pickle.loads((directory / FUNCTION_FILE).read_bytes())
        function()


@contextmanager
def _save_user_error(path: Path) -> Iterator[None]:
    """Pickle a `FlockwiseError` or an allocation failure to `path`, since torch forwards only a traceback."""
    try:
        yield
    except FlockwiseError as error:
        write_bytes(path, pickle.dumps(error))
        raise
    except Exception as error:
        if advice := describe_out_of_memory(error):
            write_bytes(path, pickle.dumps(FlockwiseError(advice)))
        raise


@contextmanager
def _configure_spawning() -> Iterator[None]:
    """Set the default start method to `spawn`, and silence the warnings of torch's launcher and of DDP.

    A joblib worker's default is `loky`, which a spawned child would inherit but does not have registered.
    """
    start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        with (
            override_log_level(logging.ERROR, "torch.multiprocessing.spawn"),
            override_environment(RANK_VARIABLES),
        ):
            yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)


_SPAWN_CONTEXT = ReferenceCountedContext(_configure_spawning)
