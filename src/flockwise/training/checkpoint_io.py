"""Conversion of flockwise checkpoints of every format version to Lightning's format."""

import io
from pathlib import Path
from typing import IO, Any

import lightning
import torch
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.plugins.io import TorchCheckpointIO

from flockwise.checkpoints.checkpoint import read_content, upgrade_header
from flockwise.runtime.errors import FlockwiseError

VERSION_KEY = "pytorch-lightning_version"


class PolicyCheckpointIO(TorchCheckpointIO):
    """A plugin with which `ckpt_path` accepts a pretrained policy or the output of `Checkpoint.save`."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Load the checkpoint at `path`, and add Lightning's version if it is missing."""
        return _add_lightning_version(super().load_checkpoint(path, *args, **kwargs))


def convert_checkpoint(file: str | Path | IO[bytes], weights_only: bool, needs_method: bool) -> io.BytesIO:
    """Return the checkpoint in `file`, with `hyper_parameters` for a `PolicyModule` in the current format."""
    if isinstance(file, str | Path):
        with get_filesystem(file).open(str(file), "rb") as stream:
            source, data = str(file), stream.read()
    else:
        source, data = getattr(file, "name", "<stream>"), file.read()
    content = read_content(io.BytesIO(data), source, weights_only)
    header = upgrade_header(content, source)
    if needs_method and not header["method"]:
        raise FlockwiseError(
            f"checkpoint '{source}' records no method; pass one, such as method=fw.ClosedLoop()"
        )
    specs = {name: header[name] for name in ("scenario", "model", "method", "inputs")}
    content["hyper_parameters"] = {**content.get("hyper_parameters", {}), **specs}
    buffer = io.BytesIO()
    torch.save(_add_lightning_version(content), buffer)
    buffer.seek(0)
    return buffer


def _add_lightning_version(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` with the current Lightning version as a default, which skips its migrations."""
    return {VERSION_KEY: lightning.__version__} | content
