"""Tracked training runs: the run directory, MLflow, resuming and the UI."""

import os

# MLflow reads this variable at import time, and sends usage telemetry by default.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
