"""`make pretrained`: rebuild the shipped policies from the recipes in `conf/`, with seed 0."""

import sys
from dataclasses import replace

import flockwise as fw
from benchmarks.recipes import train_recipes
from flockwise.tracking.sources import LAST_CHECKPOINT, PRETRAINED_DIRECTORY

SINGLE_STAGE_RECIPES = {
    "flocking": "experiment=best_flocking",
    "navigation": "scenario=navigation",
    "assignment": "scenario=assignment",
}
PRETRAINING_RECIPE = "experiment=best_mobile"  # the first stage of the policies for all other scenarios


def get_last_checkpoint(run_uri: str) -> str:
    """Return the last epoch's checkpoint of `run_uri`. The best epoch is best only at the lab's settings."""
    return f"{run_uri}/checkpoints/{LAST_CHECKPOINT}"


def train_policies(scenario_names: list[str]) -> list[str]:
    """Train the policy for each of `scenario_names`, and return the URIs of the final runs."""
    recipes = [recipe for name, recipe in SINGLE_STAGE_RECIPES.items() if name in scenario_names]
    fine_tuned_names = [name for name in scenario_names if name not in SINGLE_STAGE_RECIPES]
    if not fine_tuned_names:
        return train_recipes(recipes, reuse=False)
    pretraining_uri, *run_uris = train_recipes([PRETRAINING_RECIPE, *recipes], reuse=False)
    initial_checkpoint = get_last_checkpoint(pretraining_uri)
    recipes = [f"experiment=polish_{name} init_from={initial_checkpoint}" for name in fine_tuned_names]
    return run_uris + train_recipes(recipes, reuse=False)


def main(scenario_names: list[str]) -> None:
    """Retrain the policies for `scenario_names`, and overwrite their checkpoints in the package."""
    for run_uri in train_policies(scenario_names):
        # The run exists only in the local store.
        checkpoint = replace(fw.load_checkpoint(get_last_checkpoint(run_uri)), run_id=None)
        path = PRETRAINED_DIRECTORY / f"{checkpoint.scenario.name}.ckpt"
        checkpoint.save(path)
        print(f"wrote {path} ({path.stat().st_size / 1000:.0f} kB)")


if __name__ == "__main__":
    main(sys.argv[1:])
