"""The checkpoint file format. It contains no code: only tensors, settings and registered names."""

import io
import pickle
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from flockwise.checkpoints.archives import require_known_format, require_memory_to_read
from flockwise.checkpoints.fingerprints import compute_digest
from flockwise.checkpoints.input_files import build_scenario_without_files, require_unchanged_files
from flockwise.checkpoints.migrations import upgrade_specs
from flockwise.config.methods import MethodSettings
from flockwise.config.registry import METHODS, MODELS, SCENARIOS
from flockwise.controllers.policy import Architecture, Policy
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import write_bytes
from flockwise.runtime.process_state import ignore_warnings
from flockwise.scenarios.features import NEIGHBOUR_FEATURES
from flockwise.scenarios.task import Task

FORMAT_VERSION = 4


@dataclass(frozen=True)
class Checkpoint:
    """The weights of a trained policy and the settings of its training, as `load_checkpoint` returns them."""

    source: str
    """The path or reference that it was loaded from, such as `pretrained:mobile`."""
    scenario: Task
    """The training scenario with its input files unset, so that the checkpoint loads without them."""
    model: Architecture
    """The architecture of the policy."""
    method: Any
    """The `Method` that trained the policy, or None if its class is not defined in this process."""
    inputs: tuple[str, ...]
    """The names of the policy's input features, in column order."""
    weights: dict[str, Tensor]
    """The policy's `state_dict`."""
    run_id: str | None = None
    """The id of the MLflow run that wrote the checkpoint, if any."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The paths of the training scenario's input files, by field name, such as `layout`."""
    file_digests: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 digests of `files` at training time, by field name."""

    def policy(self, scenario: Task | None = None) -> Policy:
        """Build the trained policy.

        Args:
            scenario: The scenario to run in; by default, the training scenario. If it has additional inputs,
                the policy receives them too, with zero weights.

        Returns:
            A new policy with a copy of `weights`.

        Raises:
            FlockwiseError: If the inputs or dimensions of `scenario` are incompatible with the weights.
        """
        scenario = scenario or self.scenario
        inputs = self.resolve_inputs(scenario)
        policy = self.model.build(scenario, inputs=self.inputs)
        if _get_shapes(policy.state_dict()) != _get_shapes(self.weights):
            reason = f"its weights are for {self.scenario.dimensions}-D and inputs {', '.join(self.inputs)}"
            raise self._create_mismatch_error(scenario, reason)
        if inputs != self.inputs:
            memory_size = policy.memory_size
            policy = self.model.build(scenario, inputs=inputs)
            if policy.memory_size != memory_size:
                reason = f"model '{self.model.name}' does not support the additional input '{inputs[-1]}'"
                raise self._create_mismatch_error(scenario, reason)
        _load_zero_padded_weights(policy, self.weights)
        policy.training_scenario = self.scenario
        variations: list[dict[str, Any]] = [{}, *getattr(self.method, "variations", ())]
        policy.variations = tuple({**self.files, **variation} for variation in variations)
        return policy

    def resolve_inputs(self, scenario: Task) -> tuple[str, ...]:
        """Return the names of the input features that the policy has in `scenario`.

        Args:
            scenario: The scenario to run in.

        Returns:
            `inputs`, followed by any additional inputs of `scenario`.

        Raises:
            FlockwiseError: If neither list of inputs is a prefix of the other, or `scenario` lacks an input.
        """
        shorter, longer = sorted([self.inputs, scenario.inputs], key=len)
        if longer[: len(shorter)] != shorter or not _has_inputs(scenario, longer):
            reason = f"it was trained in '{self.scenario.name}' on the inputs {', '.join(self.inputs)}"
            raise self._create_mismatch_error(scenario, reason)
        return longer

    def restore_scenario(self, fields: Iterable[str] | None = None) -> Task:
        """Return the training scenario with its input files set.

        Args:
            fields: The keys of `files` to set; by default, all of them.

        Returns:
            `scenario`, with the recorded path in each of `fields`.

        Raises:
            FlockwiseError: If one of the files is missing or has changed since the training.
        """
        files = self.files if fields is None else {name: self.files[name] for name in fields}
        if not files:
            return self.scenario
        require_unchanged_files(files, self.file_digests, f"'{self.source}' was trained on it")
        return SCENARIOS.build(self.scenario.to_spec() | dict(files))

    def compute_fingerprint(self) -> str:
        """Return a digest of `weights`, as 16 hexadecimal digits."""
        return compute_digest({name: weight.tolist() for name, weight in self.weights.items()})

    def save(self, path: str | Path) -> None:
        """Write the weights and settings atomically, without optimizer or callback state.

        Args:
            path: The output file, conventionally with the suffix `.ckpt`.

        Raises:
            FlockwiseError: If `path` cannot be written.
        """
        state_dict = {f"policy.{name}": weight for name, weight in self.weights.items()}
        header = create_header(
            self.scenario, self.model, self.method, self.inputs, self.run_id, self.file_digests
        )
        header["scenario"].update(self.files)
        write_checkpoint(path, {"flockwise": header, "state_dict": state_dict})

    def _create_mismatch_error(self, scenario: Task, reason: str) -> FlockwiseError:
        return FlockwiseError(
            f"checkpoint '{self.source}' does not fit scenario '{scenario.name}' in {scenario.dimensions}-D: "
            f"{reason}"
        )


def create_header(
    scenario: Task,
    model: Architecture,
    method: MethodSettings | None,
    inputs: tuple[str, ...],
    run_id: str | None,
    file_digests: Mapping[str, str],
) -> dict[str, Any]:
    """Return the metadata that a checkpoint stores under the key `flockwise`."""
    return {
        "format_version": FORMAT_VERSION,
        "scenario": scenario.to_spec(),
        "model": model.to_spec(),
        "method": method and method.to_spec(),
        "inputs": list(inputs),
        "run_id": run_id,
        "file_digests": dict(file_digests),
    }


def write_checkpoint(path: str | Path, content: dict[str, Any]) -> None:
    """Serialize `content` with `torch.save`, and write it to `path` atomically."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


def read_checkpoint(file: Path, source: str) -> Checkpoint:
    """Read, migrate and validate the checkpoint in `file`. Error messages refer to it as `source`."""
    content = read_content(file, source)
    header = upgrade_header(content, source)
    with _report_invalid_content(source):
        return _parse_checkpoint(header, content["state_dict"], source)


def read_epoch_count(file: Path) -> int:
    """Return the number of completed epochs in `file`, a checkpoint that was saved at the end of an epoch."""
    read_checkpoint(file, str(file))  # unlike Lightning's errors, this one names an invalid file
    return int(read_content(file, str(file)).get("epoch", -1)) + 1


def read_content(file: Path | IO[bytes], source: str, weights_only: bool = True) -> Any:
    """Verify the checksums of `file`, and return its content with all tensors on the CPU."""
    try:
        with zipfile.ZipFile(file) as archive:
            require_memory_to_read(archive, source, "check that it is a flockwise checkpoint")
            if archive.testzip():  # torch does not verify the checksums
                raise zipfile.BadZipFile
        if not isinstance(file, Path):
            file.seek(0)
        with ignore_warnings():
            return torch.load(file, map_location="cpu", weights_only=weights_only)
    except FlockwiseError:
        raise
    except pickle.UnpicklingError:
        raise FlockwiseError(
            f"'{source}' is not a flockwise checkpoint: it contains pickled code, not only data"
        ) from None
    except Exception:  # zipfile, zlib and torch raise unrelated exception types
        raise FlockwiseError(f"'{source}' is truncated, corrupt or not a checkpoint") from None


def upgrade_header(content: Any, source: str) -> dict[str, Any]:
    """Return the header of a checkpoint's `content`, migrated to the current format."""
    with _report_invalid_content(source):
        header = content.get("flockwise")
        require_known_format(header["format_version"], FORMAT_VERSION, "it")
        return upgrade_specs(header, header["format_version"])


@contextmanager
def _report_invalid_content(source: str) -> Iterator[None]:
    """Convert errors from parsing a checkpoint to a `FlockwiseError` that names `source`."""
    try:
        yield
    except FlockwiseError as error:
        raise FlockwiseError(f"checkpoint '{source}': {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise FlockwiseError(f"'{source}' is not a flockwise checkpoint") from None


def _parse_checkpoint(header: dict[str, Any], state_dict: dict[str, Tensor], source: str) -> Checkpoint:
    scenario_spec, method_spec = header["scenario"], header["method"]
    scenario = build_scenario_without_files(scenario_spec)
    model = MODELS.build(header["model"])
    inputs = tuple(header["inputs"])
    if inputs[: len(scenario.inputs)] != scenario.inputs or not _has_inputs(scenario, inputs):
        raise FlockwiseError(f"its inputs {list(inputs)} do not match its scenario '{scenario.name}'")
    weights = {name.removeprefix("policy."): weight for name, weight in state_dict.items()}
    if _get_shapes(weights) != _get_shapes(model.build(scenario, inputs=inputs).state_dict()):
        raise FlockwiseError(f"its weights do not match its model '{model.name}'")
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise FlockwiseError("its weights are not finite")
    run_id = header["run_id"] and str(header["run_id"])
    files = {name: str(scenario_spec[name]) for name in scenario.input_files if scenario_spec.get(name)}
    file_digests = dict(header.get("file_digests", {}))
    # Inference does not need the method, so an unregistered one is not an error.
    method = METHODS.build(method_spec) if method_spec and method_spec["name"] in METHODS.names else None
    return Checkpoint(source, scenario, model, method, inputs, weights, run_id, files, file_digests)


def _load_zero_padded_weights(policy: Policy, weights: dict[str, Tensor]) -> None:
    """Copy each of `weights` into the leading indices of its tensor in `policy`, and zero the rest."""
    for name, target in policy.state_dict().items():
        target.zero_()
        if name in weights:
            target[tuple(map(slice, weights[name].shape))] = weights[name]


def _has_inputs(scenario: Task, inputs: tuple[str, ...]) -> bool:
    return all(name in scenario.inputs or name in NEIGHBOUR_FEATURES for name in inputs)


def _get_shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
