"""Tracing of a robot's step to an ONNX graph, and transformations of that graph."""

import logging
from collections.abc import Collection, Mapping, Sequence

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from flockwise.controllers.policy import use_float32
from flockwise.deploy.guard_pass import GuardPass, PassOutputs
from flockwise.deploy.interface import Inputs
from flockwise.deploy.robot import Robot
from flockwise.runtime.process_state import ignore_warnings, override_log_level

# The newest versions that onnxruntime 1.14 supports.
OPSET_VERSION = 18
IR_VERSION = 8


def trace_robot(robot: Robot) -> onnx.ModelProto:
    """Return the graph of `robot`. Each list's length is a dynamic dimension with the list's name."""
    inputs = robot.create_example_inputs()
    dynamic_shapes: dict[str, dict[int, object] | None] = dict.fromkeys(inputs)
    for list_name, shapes in robot.schema.row_shapes.items():
        row_dimension = torch.export.Dim(list_name)
        dynamic_shapes |= {name: {0: row_dimension} for name in shapes}
    return _trace_module(robot, inputs, robot.output_names, dynamic_shapes)


def trace_guard_pass(robot: Robot) -> onnx.ModelProto:
    """Return the graph of `GuardPass(robot)`, in which all shapes are static."""
    module = GuardPass(robot).eval()
    inputs = module.create_example_inputs()
    return _trace_module(module, inputs, PassOutputs._fields, dict.fromkeys(inputs))


def specialize_shapes(graph: onnx.ModelProto, row_counts: Mapping[str, int]) -> onnx.ModelProto:
    """Return `graph` with the static list lengths `row_counts`, without unused inputs and empty outputs."""
    outputs = ir.from_proto(graph).graph.outputs
    nonempty_names = [str(value.name) for value in outputs if 0 not in (value.shape or ())]
    model = ir.from_proto(select_outputs(graph, nonempty_names))
    for value in model.graph.inputs:
        assert value.shape is not None
        value.shape = ir.Shape([row_counts.get(str(size), size) for size in value.shape])
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
    _simplify_model(model)
    for value in [value for value in model.graph.inputs if not value.uses()]:
        model.graph.inputs.remove(value)
    return ir.to_proto(model)


def select_outputs(graph: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """Return `graph` with only the outputs in `names`, and the nodes that they depend on."""
    model = ir.from_proto(graph)
    for value in [value for value in model.graph.outputs if value.name not in names]:
        model.graph.outputs.remove(value)
    passes.RemoveUnusedNodesPass()(model)
    return ir.to_proto(model)


def _trace_module(
    module: torch.nn.Module, inputs: Inputs, output_names: Sequence[str], dynamic_shapes: Mapping[str, object]
) -> onnx.ModelProto:
    # At a lower log level the exporter lists the optional packages that are not installed.
    with use_float32(), override_log_level(logging.ERROR, "torch.onnx"), ignore_warnings():
        program = torch.onnx.export(
            module,
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=list(output_names),
            dynamic_shapes={"inputs": dynamic_shapes},
            opset_version=OPSET_VERSION,
            optimize=False,
            verbose=False,
        )
    assert program
    _simplify_model(program.model)
    return ir.to_proto(program.model)


def _simplify_model(model: ir.Model) -> None:
    """Simplify `model` in place, using only passes that preserve its values exactly.

    The default optimizer rewrites x + 1e-12 to x, so normalizing a zero vector would give NaN.
    """
    passes.InlinePass()(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # removes stack traces, which contain local paths
    )(model)
    model.ir_version = IR_VERSION
