"""Sweeps (`-m`), run by Hydra's launchers or by Ray. The trainings of a sweep share a parent MLflow run."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product
from pathlib import Path

from hydra import initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Glob
from omegaconf import DictConfig

from flockwise.cli.composition import CONFIG_MODULE, list_choices, load_config, to_hydra_overrides
from flockwise.cli.config import SCHEMAS, Config
from flockwise.cli.overrides import parse_overrides
from flockwise.cli.ray_launcher import RayLauncher, split_ray_overrides
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import allow_interrupts, defer_signals
from flockwise.runtime.process_state import override_environment

MAX_JOBS = 1000
# The environment variables that jobs on other machines receive. Credentials are deliberately excluded.
FORWARDED_VARIABLES = re.compile(
    r"MLFLOW_(TRACKING_URI|WORKSPACE|RUN_CONTEXT|ENABLE_SYSTEM_METRICS_LOGGING|SYSTEM_METRICS_SAMPL\w+)"
)


@dataclass(frozen=True)
class JobRunner:
    """A picklable callable that runs one job of a sweep, possibly on another machine."""

    command: str
    swept_keys: tuple[str, ...]
    variables: Mapping[str, str]
    """The environment variables that select the sweep's MLflow store and experiment."""
    sweep_run_id: str | None = None

    def __call__(self, config: Config, job_index: int) -> None:
        with defer_signals(), override_environment(self.variables):
            from flockwise.cli.commands import HANDLERS, run_train

            config = self._configure_job(config, job_index)
            if self.sweep_run_id:
                from flockwise.tracking.store_calls import mark_reachable

                mark_reachable(self.variables["MLFLOW_TRACKING_URI"])  # the sweep created its run there
                run_train(config, self.sweep_run_id)
            else:
                HANDLERS[self.command](config)

    def _configure_job(self, config: Config, job_index: int) -> Config:
        """Return `config` with the swept keys, and with `job_index` added to its output path."""
        values = dict(config.values)
        if config["out"]:
            path = Path(config["out"])
            is_directory = self.command == "train"
            path = path / str(job_index) if is_directory else path.with_stem(f"{path.stem}-{job_index}")
            values["out"] = str(path)
        return replace(config, values=values, swept_keys=self.swept_keys)


def run_sweep(command: str, overrides: list[str]) -> None:
    """Run `command` once for each combination of the values in `overrides`."""
    if command not in ("train", "evaluate", "simulate"):
        raise FlockwiseError(f"-m works with train, evaluate and simulate, not with {command}")
    ray_launcher, overrides = split_ray_overrides(overrides)
    overrides = [_resolve_latest_runs(_expand_glob(command, override)) for override in overrides]
    swept_keys = tuple(
        override.key_or_group for override in parse_overrides(overrides) if override.is_sweep_override()
    )
    configs = [
        replace(load_config(command, job_overrides), swept_keys=swept_keys)
        for job_overrides in _list_job_overrides(overrides)
    ]
    variables = {name: value for name, value in os.environ.items() if FORWARDED_VARIABLES.fullmatch(name)}
    runner = JobRunner(command, swept_keys, variables)
    if command == "train":
        _run_training_sweep(runner, overrides, configs, ray_launcher)
    else:
        _launch_jobs(runner, overrides, configs, ray_launcher)


def _run_training_sweep(
    runner: JobRunner, overrides: list[str], configs: list[Config], ray_launcher: RayLauncher | None
) -> None:
    """Validate the plans of all `configs`, then launch the jobs under a new parent MLflow run."""
    from flockwise.cli.factories import create_plan
    from flockwise.cli.unused_options import reject_unused_training_options
    from flockwise.tracking.store import Store

    if plans := [create_plan(config) for config in configs if config["resume"] is None]:
        reject_unused_training_options(configs[0], plans)
    store = Store()
    variables = {
        **runner.variables,
        "MLFLOW_TRACKING_URI": store.uri,
        "MLFLOW_EXPERIMENT_ID": store.get_or_create_experiment(),
        "MLFLOW_EXPERIMENT_NAME": store.experiment_name,
    }
    with store.start_parent_run(
        "sweep", f"sweep over {', '.join(runner.swept_keys) or 'one job'}"
    ) as sweep_run:
        runner = replace(runner, variables=variables, sweep_run_id=sweep_run.run_id)
        _launch_jobs(runner, overrides, configs, ray_launcher)
    print(f"\nsweep id: {sweep_run.run_id}\nrank its runs with: flockwise compare sweep=latest")


def _expand_glob(command: str, override: str) -> str:
    """Return `override` with a pattern such as `scenario=glob(*)` replaced by the matching choices."""
    (parsed_override,) = parse_overrides([override])
    key = parsed_override.key_or_group
    if not parsed_override.is_sweep_override() or not isinstance(pattern := parsed_override.value(), Glob):
        return override
    choices = pattern.filter(list_choices(command, key)) if key in SCHEMAS[command].groups else []
    if not choices:
        raise FlockwiseError(f"'{override}' matches no choice")
    return f"{key}={','.join(choices)}"


def _resolve_latest_runs(override: str) -> str:
    """Return `override` with each `latest:` resolved, so that a later job cannot select an earlier one."""
    if not override.startswith(("init_from=", "checkpoint=")) or "'latest:" not in override:
        return override
    from flockwise.tracking.sources import resolve_latest

    return re.sub(r"(?<=')latest:[^']*", lambda match: resolve_latest(match[0]), override)


def _list_job_overrides(overrides: list[str]) -> list[tuple[str, ...]]:
    """Return the overrides of each job: the Cartesian product of the swept values."""
    alternatives = []
    for text, override in zip(overrides, parse_overrides(overrides), strict=True):
        if not override.is_sweep_override():
            alternatives.append([text])
        elif override.is_discrete_sweep():
            values = islice(override.sweep_string_iterator(), MAX_JOBS + 1)
            alternatives.append([f"{override.get_key_element()}={value}" for value in values])
        else:
            raise FlockwiseError(f"'{text}' is not a list or range of values")
    if not 1 <= math.prod(map(len, alternatives)) <= MAX_JOBS:
        raise FlockwiseError(f"a sweep must have from 1 to {MAX_JOBS:,} jobs")
    return list(product(*alternatives))


def _launch_jobs(
    runner: JobRunner, overrides: list[str], configs: list[Config], ray_launcher: RayLauncher | None
) -> None:
    """Run `configs` with `ray_launcher`, or else let Hydra compose and launch the jobs from `overrides`."""
    if ray_launcher:
        ray_launcher.run_tasks([partial(runner, config, index) for index, config in enumerate(configs)])
        return

    def run_task(composed: DictConfig) -> None:
        hydra_config = HydraConfig.get()
        runner(Config.from_hydra(runner.command, composed, hydra_config.overrides.task), hydra_config.job.num)

    hydra_overrides = ["hydra.mode=MULTIRUN", *to_hydra_overrides(runner.command, overrides)]
    # `hydra.main` cannot be used, because its argument parser fails on Python 3.14.
    with defer_signals(), allow_interrupts(), initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        hydra = GlobalHydra.instance().hydra
        assert hydra
        hydra.multirun(SCHEMAS[runner.command].config_name, run_task, hydra_overrides)
