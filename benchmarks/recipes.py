"""Parallel training from recipes, each a string of `flockwise train` overrides."""

import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from unittest.mock import patch

import joblib

import flockwise as fw
from flockwise.cli.composition import load_config
from flockwise.cli.factories import create_plan


def train_recipes(recipes: Iterable[str], reuse: bool = True) -> list[str]:
    """Train each of `recipes`, and return their `runs:/` checkpoints in order.

    With `reuse`, a finished run with the same settings is not trained again. Each run has one thread, so
    that its result does not depend on the number of cores.
    """
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="1"),
        ProcessPoolExecutor(joblib.cpu_count(), get_context("spawn")) as pool,
    ):
        return list(pool.map(_train_recipe, recipes, repeat(reuse)))


def _train_recipe(recipe: str, reuse: bool) -> str:
    plan = create_plan(load_config("train", [*recipe.split(), "trainer.plot_every=0"]))
    return fw.train_or_reuse(plan) if reuse else f"runs:/{fw.train(plan).run_id}"
