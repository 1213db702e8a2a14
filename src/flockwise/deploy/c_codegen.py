"""Translation of an ONNX graph with static shapes to a C function, using emx-onnx-cgen."""

import re
import sys
from typing import NamedTuple

import onnx
from emx_onnx_cgen.compiler import Compiler, CompilerOptions
from emx_onnx_cgen.errors import CompilerError

from flockwise.deploy.c_workspace import allocate_workspace
from flockwise.runtime.errors import FlockwiseError

GENERATED_SYMBOL_PATTERN = re.compile(r"\b(?=node\d+_|weight\d+_|ref_scalar_)")


class CFunction(NamedTuple):
    """A static C function that uses no heap."""

    name: str
    arguments: list[str]
    """The names of the graph's inputs and then its outputs, in the order of the function's parameters."""
    source: str
    """The function's definition, preceded by its helper functions and its weights as static constants."""


def generate_function(graph: onnx.ModelProto, name: str, label: str, symbol_prefix: str = "") -> CFunction:
    """Translate `graph` to the C function `name`, with `symbol_prefix` on its helpers and weights.

    Raises:
        FlockwiseError: If the generator does not support `graph`. The message names the controller `label`.
    """
    options = CompilerOptions(
        model_name=name, large_temp_threshold_bytes=sys.maxsize, large_weight_threshold=0
    )
    try:
        source = Compiler(options).compile(_anonymize_names(graph))
    except CompilerError as error:
        reason = str(error).splitlines()[0]
        raise FlockwiseError(f"{label} cannot be written in C, only as .onnx: {reason:.200}") from None
    helpers, _, definition = source.partition(f"\nvoid {name}(")
    parameters, _, body = definition.partition("\n")
    helpers = re.sub(r"^extern const .*\n", "", helpers, flags=re.MULTILINE)
    helpers = re.sub(r"^const ", "static const ", helpers, flags=re.MULTILINE)
    helpers = helpers.partition(f"\n_Bool {name}_load(")[0]  # the loader is only for weights in a file
    body = allocate_workspace(body.rstrip().removesuffix("}"))
    source = f"{helpers}\nstatic void {name}({parameters}\n{body}}}"
    arguments = [value.name for value in [*graph.graph.input, *graph.graph.output]]
    return CFunction(name, arguments, GENERATED_SYMBOL_PATTERN.sub(symbol_prefix, source))


def _anonymize_names(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of `graph` with numbered names, since the generator emits user-defined ones unescaped."""
    model = onnx.ModelProto()
    model.CopyFrom(graph)
    new_names = {"": ""}  # the empty name marks an omitted optional input

    def get_new_name(name: str) -> str:
        return new_names.setdefault(name, f"value{len(new_names)}")

    body = model.graph
    for value in [*body.input, *body.output, *body.initializer, *body.value_info]:
        value.name = get_new_name(value.name)
    for node in body.node:
        node.name = node.op_type
        node.input[:] = map(get_new_name, node.input)
        node.output[:] = map(get_new_name, node.output)
    return model
