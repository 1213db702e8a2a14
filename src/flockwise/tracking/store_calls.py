"""Calls to an MLflow store: client settings, one-line errors, and retries during an outage."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlflow.environment_variables import MLFLOW_LOGGING_LEVEL
from mlflow.exceptions import MlflowException

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import exit_if_interrupted
from flockwise.runtime.process_state import ReferenceCountedContext, override_environment, override_log_level
from flockwise.runtime.progress import console
from flockwise.tracking import outages

RETRY_TIMEOUT_SECONDS = 120.0
MIN_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 2.0
# Defaults for unset variables. MLflow's default retries would block a training for minutes.
CLIENT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# The package to install for a missing top-level module, where the two names differ.
CLIENT_PACKAGES = {
    "azure": "azure-storage-blob azure-identity",
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "MySQLdb": "mysqlclient",
}

_reachable_uris: set[str] = set()


class StoreError(FlockwiseError):
    """A failed call to the tracking store or its artifact store."""


class NotFoundError(StoreError):
    """The run, experiment or database does not exist."""


class OutageError(StoreError):
    """A transient failure: the same call may succeed later."""


def remove_credentials(text: str) -> str:
    """Return `text` without the `user:password@` part of any URI in it."""
    return re.sub(r"//[^/@\s]+@", "//", text)


def mark_reachable(uri: str) -> None:
    """Record that `uri` has responded. Until then, a connection error means a wrong URI, not an outage."""
    _reachable_uris.add(uri)


def call_store[Result](uri: str, request: Callable[[], Result], retry: bool = True) -> Result:
    """Return `request()`. With `retry`, repeat it during an outage for up to `RETRY_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    backoff = MIN_BACKOFF_SECONDS
    while True:
        try:
            with translate_errors(uri):
                result = request()
        except OutageError as error:
            if not retry or time.monotonic() >= deadline:
                raise
            if backoff == MIN_BACKOFF_SECONDS:
                console.print(f"Retrying for up to {RETRY_TIMEOUT_SECONDS:.0f} s. {error}")
        else:
            mark_reachable(uri)
            return result
        exit_if_interrupted()
        time.sleep(backoff)
        backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)


@contextmanager
def translate_errors(uri: str) -> Iterator[None]:
    """Apply `CLIENT_SETTINGS`, and raise any failure of the store at `uri` as a one-line `StoreError`."""
    unrelated_error = sys.exception()
    try:
        with _CLIENT_CONTEXT:
            yield
    except (FlockwiseError, MemoryError):
        raise
    except Exception as error:  # the exception types depend on the artifact store's client library
        error_type, reason = _classify_error(uri, list(outages.walk_causes(error, unrelated_error)))
        raise error_type(remove_credentials(f"MLflow at {uri}: {reason}")) from error


def _classify_error(uri: str, causes: Sequence[BaseException]) -> tuple[type[StoreError], str]:
    """Return the exception type to raise for the chain `causes`, and a one-line reason."""
    error = causes[0]
    # SQLAlchemy's message starts with generic advice. `orig` has the database's, such as a full disk.
    reason = str(getattr(error.__cause__, "orig", error)).strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        package = CLIENT_PACKAGES.get(module, module)
        return (
            StoreError,
            f"the client library of its database or artifact store is missing; run: pip install {package}",
        )
    if isinstance(error, MlflowException) and error.error_code == "RESOURCE_DOES_NOT_EXIST":
        return NotFoundError, reason
    if status := outages.find_http_status(causes):
        error_type = OutageError if outages.is_transient_status(status) else StoreError
        return error_type, f"HTTP {status}: {reason}"
    if any(map(outages.is_retry_limit_error, causes)):
        return OutageError, str(causes[-1])
    if cause := next(filter(outages.is_connection_error, causes), None):
        reason = f"the server does not respond ({type(cause).__name__})"
        if uri in _reachable_uris:
            return OutageError, reason
        return StoreError, f"{reason}; check MLFLOW_TRACKING_URI"
    return StoreError, reason


@contextmanager
def _apply_client_settings() -> Iterator[None]:
    defaults = {name: value for name, value in CLIENT_SETTINGS.items() if name not in os.environ}
    logger_names = [] if MLFLOW_LOGGING_LEVEL.is_set() else ["mlflow", "alembic", "urllib3.connectionpool"]
    with override_environment(defaults), override_log_level(logging.CRITICAL, *logger_names):
        yield


_CLIENT_CONTEXT = ReferenceCountedContext(_apply_client_settings)
