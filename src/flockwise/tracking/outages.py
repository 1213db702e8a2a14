"""Classification of an exception from MLflow as an outage, by HTTP status or exception type."""

import inspect
import socket
import sqlite3
import traceback
from collections.abc import Iterator, Sequence
from http import HTTPStatus

import requests
from sqlalchemy.exc import OperationalError

CONNECTION_ERRORS = (
    ConnectionError,
    TimeoutError,
    socket.gaierror,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


def walk_causes(error: BaseException | None, stop: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and the exceptions chained to it, outermost first, up to but excluding `stop`."""
    while error is not None and error is not stop:
        yield error
        error = error.__cause__ or error.__context__


def find_http_status(causes: Sequence[BaseException]) -> int | None:
    """Return the status of the failed HTTP response for which one of `causes` was raised.

    MLflow's exceptions do not hold the status: a proxy's 502 and 413 both get the code INTERNAL_ERROR.
    So it is read from the response object in the frame that raised.
    """
    for cause in causes:
        for frame, _ in list(traceback.walk_tb(cause.__traceback__))[-1:]:
            for value in frame.f_locals.values():
                status = inspect.getattr_static(value, "status_code", None)
                if isinstance(status, int) and status >= HTTPStatus.BAD_REQUEST:
                    return status
    return None


def is_transient_status(status: int) -> bool:
    """Return whether a request that failed with the HTTP `status` may succeed on a retry."""
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return status != HTTPStatus.NOT_IMPLEMENTED
    return status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def is_retry_limit_error(error: BaseException) -> bool:
    """Return whether `error` means that MLflow's HTTP client exhausted its retries of a transient status."""
    return isinstance(error, requests.exceptions.RetryError)


def is_connection_error(error: BaseException) -> bool:
    """Return whether `error` is a failed, dropped or timed-out connection to an HTTP or database server."""
    if isinstance(error, OperationalError):
        return not isinstance(error.orig, sqlite3.Error)  # SQLite has no server
    return isinstance(error, CONNECTION_ERRORS)
