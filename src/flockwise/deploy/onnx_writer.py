"""Output of a traced step as one self-contained ONNX file."""

from pathlib import Path

import onnx

from flockwise.deploy.datasheet import Datasheet
from flockwise.deploy.graph import select_outputs
from flockwise.runtime.files import write_bytes
from flockwise.runtime.provenance import GENERATOR_MARKER

PUBLIC_OUTPUT_COUNT = 3  # the action, the next memory and the message


def write_onnx(graph: onnx.ModelProto, datasheet: Datasheet, path: Path) -> None:
    """Write `graph` to `path`, with `datasheet` as its documentation string and metadata."""
    model = select_outputs(graph, [output.name for output in graph.graph.output[:PUBLIC_OUTPUT_COUNT]])
    model.doc_string = f"{GENERATOR_MARKER}\n{datasheet}"
    onnx.helper.set_model_props(model, datasheet.to_onnx_properties())
    write_bytes(path, model.SerializeToString())
