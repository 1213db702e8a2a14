"""Temporary overrides of matplotlib's process-wide `rcParams`.

`rc_context` restores every key, so two threads that overlap in it lose the caller's settings. The contexts
here are reference-counted, and override and restore disjoint sets of keys.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from matplotlib import rcParams, rcParamsDefault

from flockwise.runtime.process_state import ReferenceCountedContext

TRUETYPE = 42
FONT_PARAMS = {"pdf.fonttype": TRUETYPE, "ps.fonttype": TRUETYPE, "svg.fonttype": "none"}


@contextmanager
def _override_params(params: Mapping[Any, Any]) -> Iterator[None]:
    previous = {key: rcParams[key] for key, value in params.items() if rcParams[key] != value}
    try:
        rcParams.update({key: params[key] for key in previous})
        yield
    finally:
        rcParams.update(previous)


# Reading "backend" would import pyplot. No figure here uses the backend.
_DEFAULT_PARAMS = {
    key: rcParamsDefault[key] for key in rcParamsDefault if key not in ("backend", *FONT_PARAMS)
}

DEFAULT_STYLE = ReferenceCountedContext(partial(_override_params, _DEFAULT_PARAMS))
"""A context with matplotlib's default `rcParams`, so that no user setting breaks a generated figure.

Artists read `rcParams` both when they are created and when they are drawn, so it must cover both.
"""

SELECTABLE_TEXT = ReferenceCountedContext(partial(_override_params, FONT_PARAMS))
"""A context in which PDF and SVG files store text as text, not as outlines."""
