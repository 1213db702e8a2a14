"""Composition of a job's `Config` from `conf/` and its overrides, with Hydra. Nothing here imports torch."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from flockwise.cli.config import REGISTRIES, SCHEMAS, Config
from flockwise.cli.overrides import is_hydra_override, parse_overrides
from flockwise.cli.validation import check_command_override, check_field_override
from flockwise.config.models import GnnSettings
from flockwise.runtime.errors import FlockwiseError, create_unknown_name_error

CONFIG_MODULE = "flockwise.conf"
# The overrides that disable the scenario's file in `conf/recipe/`. A field of `gnn` implies `model=gnn`.
RECIPE_SELECTOR = re.compile(
    rf"\+*(model|model\.({'|'.join(GnnSettings.model_fields)})|method|experiment|init_from)="
)


def load_config(command: str, overrides: Sequence[str]) -> Config:
    """Compose the config of one job. Raise `FlockwiseError` for an unknown name or a wrong value type."""
    schema = SCHEMAS[command]
    parsed_overrides = [
        override for override in parse_overrides(overrides) if not is_hydra_override(override.key_or_group)
    ]
    for override in parsed_overrides:
        check_command_override(command, override)
        if (group := override.key_or_group) in schema.groups:
            choices = list_choices(command, group)
            if override.value() not in choices:
                raise create_unknown_name_error(group, override.value(), choices)
    with _initialize_hydra():
        composed = compose(schema.config_name, to_hydra_overrides(command, overrides))
        config = Config.from_hydra(command, composed, overrides)
    for override in parsed_overrides:
        check_field_override(config, override)
    return config


def list_choices(command: str, group: str) -> list[str]:
    """Return the names of the YAML files that `group` can select in `command`."""
    with _initialize_hydra():
        loader = GlobalHydra.instance().config_loader()
        names = loader.get_group_options(
            group, config_name=SCHEMAS[command].config_name, overrides=[_build_search_path_override()]
        )
    return [name for name in names if not name.startswith("_")]


def to_hydra_overrides(command: str, overrides: Sequence[str]) -> list[str]:
    """Return `overrides` as Hydra needs them, with those that select the recipe and the search path.

    The YAML files omit default values, so an override of a field needs the prefix `++` to add its key.
    """
    hydra_overrides = []
    for override in overrides:
        key = override.lstrip("+~").partition("=")[0]
        is_field = key not in SCHEMAS[command].groups and not is_hydra_override(key)
        hydra_overrides.append(f"++{override}" if is_field else override)
    if command == "train" and any(map(RECIPE_SELECTOR.match, overrides)):
        hydra_overrides.append("recipe=none")
    return [*hydra_overrides, _build_search_path_override()]


def _build_search_path_override() -> str:
    """Return the override that adds the `conf` directory of each plug-in package to Hydra's search path."""
    packages = {
        entry.module.partition(".")[0] for registry in REGISTRIES.values() for entry in registry.plugins
    }
    directories = [files(package) / "conf" for package in sorted(packages)]
    urls = [f"file://{directory}" for directory in directories if directory.is_dir()]
    return f"hydra.searchpath=[{','.join(QuotedString(url, Quote.single).with_quotes() for url in urls)}]"


@contextmanager
def _initialize_hydra() -> Iterator[None]:
    """Initialise Hydra for the block, and convert its exceptions to a one-line `FlockwiseError`."""
    try:
        with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException) as error:
        raise FlockwiseError(str(error).strip().partition("\n")[0] or str(error.__cause__)) from None
