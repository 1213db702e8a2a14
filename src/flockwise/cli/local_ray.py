"""A local Ray instance that listens on loopback only and contacts no other host."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from flockwise.runtime.process_state import override_environment


def configure_local_ray() -> None:
    """Set the variables for a local instance. Call it before importing Ray, which reads them on import."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this binds Ray to loopback
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray stores a token in $HOME


@contextmanager
def start_local_ray(options: Mapping[str, Any]) -> Iterator[None]:
    """Run an instance for the duration of the context. `options` are additional arguments of `ray.init`."""
    configure_local_ray()
    import ray

    defaults = {
        "address": "local",
        "include_dashboard": False,
        "logging_level": logging.ERROR,
        "runtime_env": {"env_vars": {"HOME": str(Path.home())}},
    }
    arguments: Any = OmegaConf.to_container(OmegaConf.merge(defaults, dict(options)))
    with tempfile.TemporaryDirectory() as home_directory:
        # Even with usage reporting disabled, Ray queries the cloud metadata endpoints for the provider,
        # unless this file is in its home directory.
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with override_environment({"HOME": home_directory}):
            ray.init(**arguments)
        try:
            yield
        finally:
            ray.shutdown()
