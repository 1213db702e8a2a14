"""The exception for errors that a user can correct."""

from collections.abc import Iterable


class FlockwiseError(Exception):
    """An invalid setting or file, or an exceeded resource limit.

    The message is one line that names the cause. The command line prints it without a traceback, and exits
    with status 1.
    """


def create_unknown_name_error(category: str, name: object, valid_names: Iterable[str]) -> FlockwiseError:
    """Return the error for a `name` that is not among the `valid_names` of `category`, such as "scenario"."""
    return FlockwiseError(f"unknown {category} '{name}'; choose from: {', '.join(valid_names)}")
