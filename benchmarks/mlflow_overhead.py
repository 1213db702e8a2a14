"""The fraction of a default training that is spent in calls to MLflow."""

import cProfile
import time

import flockwise as fw
from benchmarks.markdown import Rows
from flockwise.tracking.store_calls import call_store


def measure_mlflow_overhead() -> Rows:
    """Profile a default training, and return its total time and the cumulative time in `call_store`."""
    plan = fw.Plan(fw.Static(), fw.Gnn())
    train = fw.train  # resolves the lazy import outside the profile
    start_time = time.perf_counter()
    with cProfile.Profile() as profile:
        train(plan)
    total_seconds = time.perf_counter() - start_time
    (mlflow_seconds,) = (entry.totaltime for entry in profile.getstats() if entry.code is call_store.__code__)
    return [
        {
            "a default training (s)": f"{total_seconds:.1f}",
            "in MLflow (s)": f"{mlflow_seconds:.1f}",
            "fraction": f"{mlflow_seconds / total_seconds:.0%}",
        }
    ]
