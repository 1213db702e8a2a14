"""Quoting and parsing of `key=value` arguments in Hydra's override grammar."""

import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString

from flockwise.config.registry import SCENARIOS
from flockwise.runtime.errors import FlockwiseError

TEXT_KEYS = {"checkpoint", "init_from", "like", "name", "out", "resume", "runs", "start", "sweep"}
"""The command settings whose values are arbitrary strings."""


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    """Parse `overrides`, and raise `FlockwiseError` for the first one with invalid syntax."""
    parser = OverridesParser.create()
    parsed_overrides = []
    for text in overrides:
        try:
            parsed_overrides.append(parser.parse_override(text))
        except Exception:  # the parser raises several exception types, none with a readable message
            raise FlockwiseError(f"cannot parse the setting '{text}'; see --help for examples") from None
    return parsed_overrides


def is_hydra_override(override: str) -> bool:
    """Return whether `override` configures Hydra itself, as `hydra/launcher=joblib` does."""
    return override.lstrip("+~").startswith(("hydra.", "hydra/"))


def quote_override(override: str, is_sweep: bool = False) -> str:
    """Return `override` with its value quoted if that is a path or other arbitrary string.

    Hydra's grammar rejects or interprets spaces, accents, `=` and `${` in an unquoted value. If `is_sweep`,
    commas separate the values of the sweep.
    """
    key, separator, value = override.partition("=")
    if not separator:
        raise FlockwiseError(f"'{override}' is not a setting; write it as key=value")
    if not _is_text_key(key) or value == "null":
        return override
    if not value:
        raise FlockwiseError(f"{key}= is empty")
    if re.fullmatch(r"""(["']).*\1""", value):  # already quoted for Hydra
        return f"{key}={_quote_text(value[1:-1])}"
    values = value.split(",") if is_sweep else [value]
    return f"{key}=" + ",".join(text if text == "null" else _quote_text(text) for text in values)


def _quote_text(text: str) -> str:
    """Return `text` in single quotes, with OmegaConf interpolations escaped."""
    return QuotedString(re.sub(r"(\\*)\$\{", r"\1\1\\${", text), Quote.single).with_quotes()


def _is_text_key(key: str) -> bool:
    section, _, field = key.partition(".")
    if section == "scenario" and field:
        settings_classes = map(SCENARIOS.get_settings_class, SCENARIOS.names)
        return any(field in getattr(settings_class, "input_files", ()) for settings_class in settings_classes)
    return key in TEXT_KEYS
