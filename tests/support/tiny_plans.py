"""Settings, plans and command-line overrides for trainings that take about a second."""

import flockwise as fw
from flockwise.config.registry import METHODS
from tests.support.controllers import ARCHITECTURES

TINY_SCENARIO = {"agents": 12, "steps": 10}
TINY_METHOD = {
    "epochs": 2,
    "episodes": 3,
    "row_updates": 4,
    "batch_rows": 100,
    "episode_updates": 2,
    "batch_episodes": 2,
}
TINY_TRAINER = {"validation_episodes": 4, "test_episodes": 4, "plot_every": 0}


def format_tiny_overrides(*method_fields):
    """Return the tiny settings as overrides, with only `method_fields`, since unused ones are rejected."""
    method = {field: TINY_METHOD[field] for field in ("epochs", *method_fields)}
    groups = {"scenario": TINY_SCENARIO, "method": method, "trainer": TINY_TRAINER}
    return " ".join(f"{group}.{key}={value}" for group in groups for key, value in groups[group].items())


TINY_OVERRIDES = format_tiny_overrides("episodes", "row_updates", "batch_rows")  # for imitation
TINY_LOOP_OVERRIDES = format_tiny_overrides("episode_updates", "batch_episodes")  # for closed-loop training


def create_tiny_plan(
    method="dagger", model="gnn", scenario=None, seed=0, init_from=None, trainer=None, **method_settings
):
    """Return a plan with the tiny settings, updated by the dictionary `trainer` and by `method_settings`."""
    return fw.Plan(
        scenario or fw.Mobile(**TINY_SCENARIO),
        ARCHITECTURES[model],
        METHODS.build({"name": method} | TINY_METHOD | method_settings),
        seed,
        init_from,
        fw.TrainerSettings(**TINY_TRAINER | (trainer or {})),
    )


def create_minimal_plan(**options):
    """Return the fastest tiny plan, for tests of tracking. `options` are those of `create_tiny_plan`."""
    minimal_options = {"scenario": fw.Mobile(agents=6, steps=4), "episode_updates": 1}
    return create_tiny_plan("closed_loop", "filter", **minimal_options | options)
