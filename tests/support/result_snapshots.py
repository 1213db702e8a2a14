"""Small seeded computations whose results `RESULTS_VERSION` identifies.

`python -m tests.support.result_snapshots` writes the snapshot of a new version.
"""

import json
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import flockwise as fw
from flockwise.checkpoints.fingerprints import RESULTS_VERSION
from tests.support.lightning_fits import run_fit

SNAPSHOT_PATH = Path(__file__).parents[1] / "regression/results_snapshot.json"

SIZE = {"agents": 10, "steps": 12}
FAULTS = {"link_loss": 0.2, "latency": 0.2, "observation_noise": 0.05, "stagger": 0.3, "reboots": 0.3}
SCENARIOS = {
    "static": fw.Static(**SIZE),
    "mobile": fw.Mobile(**SIZE),
    "mobile_with_faults": fw.Mobile(**SIZE, **FAULTS, dropouts=0.3, dimensions=3),
    "collision": fw.Collision(**SIZE, grace_time=0, density=0.2),
    "flocking": fw.Flocking(**SIZE),
    "navigation": fw.Navigation(**SIZE),
    "assignment": fw.Assignment(**SIZE, goal_count=8),
}
# With a small learning rate, the updates do not amplify the rounding differences between CPUs.
METHOD_SETTINGS = {
    "epochs": 2,
    "learning_rate": 1e-3,
    "episodes": 2,
    "row_updates": 2,
    "batch_rows": 50,
    "episode_updates": 1,
    "batch_episodes": 2,
    "window": 6,
}
CLONING, DAGGER = fw.Cloning(**METHOD_SETTINGS), fw.Dagger(**METHOD_SETTINGS)
CLOSED_LOOP = fw.ClosedLoop(**METHOD_SETTINGS)
TRAININGS = {
    "filter": ("static", CLONING),
    "gnn": ("mobile_with_faults", DAGGER),
    "aggregation": ("flocking", DAGGER),
    "grnn": ("mobile", DAGGER),
    "conv": ("mobile", CLOSED_LOOP.replace(imitation_epochs=1)),
    "gated": ("collision", CLOSED_LOOP),
    "adaptive": ("mobile_with_faults", CLOSED_LOOP.replace(relative=True, variations=[{"agents": [6, 12]}])),
    "navigator": ("navigation", CLOSED_LOOP),
    "assigner": ("assignment", CLOSED_LOOP.replace(imitation_epochs=1)),
}


def summarize_trajectory(controller):
    """Return the cost and the mean absolute action of `controller` in each of two training episodes."""
    trajectory = fw.simulate(controller, 2, stream=fw.Stream.TRAINING)
    return [*trajectory.cost.tolist(), *trajectory.actions.abs().mean((1, 2, 3)).tolist()]


def summarize_baselines(scenario_name):
    """Return the trajectory summaries of the scenario's classical controllers, including its expert."""
    return [
        value
        for baseline in fw.baselines(SCENARIOS[scenario_name])
        for value in summarize_trajectory(baseline)
    ]


def summarize_training(model_name):
    """Return the loss of each training step, followed by the trajectory summary of the trained policy."""
    scenario_name, method = TRAININGS[model_name]
    trainer, recorder = run_fit(
        method, model={"name": model_name}, scenario=SCENARIOS[scenario_name], max_epochs=method.epochs
    )
    return [*recorder.losses, *summarize_trajectory(trainer.lightning_module.policy)]


CASES = {
    **{f"baselines/{name}": partial(summarize_baselines, name) for name in SCENARIOS},
    **{f"training/{name}": partial(summarize_training, name) for name in TRAININGS},
}


def read_snapshot():
    """Return the stored `version` and `results`."""
    return json.loads(SNAPSHOT_PATH.read_text())


def update_snapshot():
    """Store the results of new `CASES`, and those of all cases if `RESULTS_VERSION` has increased."""
    snapshot = read_snapshot()
    if snapshot["version"] > RESULTS_VERSION:
        sys.exit(f"RESULTS_VERSION={RESULTS_VERSION} is less than the snapshot's {snapshot['version']}")
    stored = snapshot["results"] if snapshot["version"] == RESULTS_VERSION else {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):  # with an empty expert cache
        results = {
            name: stored.get(name) or [float(f"{value:.7g}") for value in compute_results()]
            for name, compute_results in CASES.items()
        }
    SNAPSHOT_PATH.write_text(json.dumps({"version": RESULTS_VERSION, "results": results}, indent=1) + "\n")


if __name__ == "__main__":
    update_snapshot()
