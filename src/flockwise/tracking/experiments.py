"""Selection of the MLflow experiment, with MLflow's precedence: `set_experiment`, then the variables."""

import os
from dataclasses import dataclass
from typing import Self

from mlflow import MlflowClient
from mlflow.entities import Experiment, LifecycleStage
from mlflow.exceptions import MlflowException
from mlflow.tracking import fluent

from flockwise.runtime.errors import FlockwiseError

DEFAULT_EXPERIMENT = "flockwise"


@dataclass(frozen=True)
class ExperimentSelector:
    """The experiment id and name that the user requested. Each is None if it is unset."""

    experiment_id: str | None
    name: str | None

    @classmethod
    def from_environment(cls) -> Self:
        """Return the selector for `MLFLOW_EXPERIMENT_ID` and `MLFLOW_EXPERIMENT_NAME`."""
        experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID") or None
        # `mlflow.set_experiment` exports the id and overrides the name. MLflow has no public getter for it.
        if experiment_id and experiment_id == fluent._active_experiment_id:
            return cls(experiment_id, None)
        return cls(experiment_id, os.environ.get("MLFLOW_EXPERIMENT_NAME") or None)

    def resolve_experiment(self, client: MlflowClient) -> tuple[str, str | None]:
        """Return the experiment's name, and its id or None if it does not exist yet."""
        experiment: Experiment | None
        if self.experiment_id:
            experiment = self._fetch_by_id(client, self.experiment_id)
        elif not self.name:
            return _resolve_default_experiment(client)
        elif (experiment := client.get_experiment_by_name(self.name)) is None:
            return self.name, None
        if experiment.lifecycle_stage != LifecycleStage.ACTIVE:
            variable = "MLFLOW_EXPERIMENT_ID" if self.experiment_id else "MLFLOW_EXPERIMENT_NAME"
            raise FlockwiseError(
                f"{variable}={self.experiment_id or self.name} names a deleted experiment; choose another, "
                f"or {format_restore_advice(experiment)}"
            )
        return experiment.name, experiment.experiment_id

    def _fetch_by_id(self, client: MlflowClient, experiment_id: str) -> Experiment:
        try:
            experiment = client.get_experiment(experiment_id)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            raise FlockwiseError(
                f"MLFLOW_EXPERIMENT_ID={experiment_id} names no experiment in the tracking store"
            ) from None
        if self.name not in (None, experiment.name):
            raise FlockwiseError(
                f"MLFLOW_EXPERIMENT_ID={experiment_id} is the experiment '{experiment.name}', "
                f"but MLFLOW_EXPERIMENT_NAME={self.name}; unset one of them"
            )
        return experiment


def format_restore_advice(experiment: Experiment) -> str:
    """Return the part of an error message that gives the command to restore `experiment`."""
    return f"restore it with: mlflow experiments restore --experiment-id {experiment.experiment_id}"


def _resolve_default_experiment(client: MlflowClient) -> tuple[str, str | None]:
    """Return the default experiment's name, and its id or None if it does not exist yet.

    A deleted experiment still reserves its name, so the name gets a numeric suffix after each deletion.
    """
    name = DEFAULT_EXPERIMENT
    suffix = 1
    while experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == LifecycleStage.ACTIVE:
            return name, experiment.experiment_id
        suffix += 1
        name = f"{DEFAULT_EXPERIMENT}-{suffix}"
    return name, None
