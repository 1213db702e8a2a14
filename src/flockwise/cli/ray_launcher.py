"""The launcher `hydra/launcher=ray`, which runs the jobs of a sweep as Ray tasks.

It takes the settings of Hydra's Ray plugin, which cannot be used: it requires cloudpickle 2, and that
overflows the stack on Python 3.14.
"""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from omegaconf import OmegaConf

from flockwise.cli.local_ray import configure_local_ray, start_local_ray
from flockwise.cli.overrides import is_hydra_override, parse_overrides
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import defer_signals, exit_if_interrupted

SELECTOR = "hydra/launcher=ray"
PREFIX = "hydra.launcher.ray."
POLL_SECONDS = 0.2


class RayLauncher:
    """Runs tasks on Ray. `init` and `remote` are the arguments of `ray.init` and `ray.remote`."""

    def __init__(self, init: dict[str, Any], remote: dict[str, Any]) -> None:
        self._address = init.get("address") or os.environ.get("RAY_ADDRESS") or "local"
        self._init: dict[str, Any] = init | {"address": self._address}
        if self._address == "local":
            configure_local_ray()
        import ray

        with _translate_errors(f"{PREFIX}remote"):
            self._remote_function = ray.remote(_run_task).options(**remote)

    def run_tasks(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Run all `tasks` to completion, then raise the exception of the first task that failed."""
        import ray

        with defer_signals(), self._connect_to_ray():
            with _translate_errors(f"{PREFIX}remote"):
                futures = [self._remote_function.remote(task) for task in tasks]
            while ray.wait(futures, num_returns=len(futures), timeout=POLL_SECONDS)[1]:
                exit_if_interrupted()
            try:
                for future in futures:
                    ray.get(future)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except ray.exceptions.RayError as error:
                raise FlockwiseError(f"a Ray job stopped: {_get_first_line(error)}") from None

    @contextmanager
    def _connect_to_ray(self) -> Iterator[None]:
        """Connect to the cluster if an address is set, or else start a local instance."""
        import ray

        sigterm_handler = signal.getsignal(signal.SIGTERM)
        with ExitStack() as stack:
            with _translate_errors(f"cannot start Ray with address={self._address}"):
                if self._address == "local":
                    stack.enter_context(start_local_ray(self._init))
                else:
                    stack.callback(ray.shutdown)  # this cancels the tasks that are still running
                    ray.init(**self._init)
            signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` installs one that exits with 15
            yield


def split_ray_overrides(overrides: list[str]) -> tuple[RayLauncher | None, list[str]]:
    """Return the launcher if `overrides` select Ray, and the overrides that it does not consume."""
    if SELECTOR not in overrides:
        return None, overrides
    if not find_spec("ray"):
        raise FlockwiseError("the Ray launcher is an extra; in the checkout, run: pip install '.[ray]'")
    options = OmegaConf.create({"init": {}, "remote": {}})
    launcher_overrides = [text for text in overrides if is_hydra_override(text) and text != SELECTOR]
    for override in parse_overrides(launcher_overrides):
        key = override.key_or_group.removeprefix(PREFIX)
        section, _, option = key.partition(".")
        is_assignment = not (override.is_sweep_override() or override.is_delete())
        if section not in options or not is_assignment or not (option or isinstance(override.value(), dict)):
            raise FlockwiseError(
                f"{override.input_line} is not supported with {SELECTOR}, which takes "
                f"{PREFIX}init.OPTION=VALUE and {PREFIX}remote.OPTION=VALUE"
            )
        OmegaConf.update(options, key, override.value())
    arguments: Any = OmegaConf.to_container(options, resolve=True)
    return RayLauncher(**arguments), [text for text in overrides if not is_hydra_override(text)]


def _run_task(task: Callable[[], None]) -> None:
    task()


@contextmanager
def _translate_errors(subject: str) -> Iterator[None]:
    """Raise the exception for an invalid Ray option or an unreachable cluster as a `FlockwiseError`."""
    try:
        yield
    except (ConnectionError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise FlockwiseError(f"{subject}: {_get_first_line(error)}") from None


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
