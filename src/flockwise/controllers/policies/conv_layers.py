"""Look up a PyG layer by name, and build a validated `Hop` from it.

No layer is special-cased. Arguments are matched by PyG's conventional parameter names, and anything that
a signature does not specify is determined by running the layer.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from types import ModuleType
from typing import Any

import torch
from torch import nn

from flockwise.config.base import MAX_SEED
from flockwise.config.models import ConvSettings
from flockwise.controllers.policies.conv_hop import Hop, IncompatibleLayerError, validate_hop
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.process_state import ignore_warnings

LayerClass = type[nn.Module]

EDGE_SIZE_NAMES = ("edge_dim", "in_edge_channels", "dim")
NETWORK_WIDTH = 16  # of the perceptron that a layer such as GINConv wraps
MAX_REASON_LENGTH = 200


@cache
def _import_pyg_conv() -> ModuleType:
    """Import PyG lazily: the import takes seconds, and emits warnings about PyG's own use of torch."""
    with ignore_warnings():
        from torch_geometric.nn import conv
    return conv


def _iter_subclasses(parent: LayerClass) -> Iterator[LayerClass]:
    for child in parent.__subclasses__():
        yield child
        yield from _iter_subclasses(child)


def find_layer(name: str) -> LayerClass:
    """Return PyG's class `name`, or else an already defined subclass. `name` is never imported."""
    pyg_conv = _import_pyg_conv()
    layer_class = vars(pyg_conv).get(name)
    if isinstance(layer_class, type) and issubclass(layer_class, nn.Module):
        return layer_class
    matches = [
        layer_class
        for layer_class in _iter_subclasses(pyg_conv.MessagePassing)
        if layer_class.__name__ == name
    ]
    if not matches:
        raise FlockwiseError(
            f"unknown layer {name!r}; choose a class of torch_geometric.nn.conv, such as SAGEConv or "
            "GATv2Conv, or first define a MessagePassing subclass of that name"
        )
    # Rerunning a notebook cell leaves stale classes with the same name.
    current = [
        layer_class
        for layer_class in matches
        if getattr(sys.modules.get(layer_class.__module__), name, None) is layer_class
    ]
    return (current or matches)[-1]


def get_layer_name(layer_class: type) -> str:
    """Return the name that `find_layer` resolves to `layer_class`, or raise `FlockwiseError`."""
    name = layer_class.__name__
    pyg_conv = _import_pyg_conv()
    if not issubclass(layer_class, pyg_conv.MessagePassing) and vars(pyg_conv).get(name) is not layer_class:
        raise FlockwiseError(f"model.layer={name}: must be a subclass of PyG's MessagePassing")
    resolved_class = find_layer(name)
    if resolved_class is not layer_class:
        raise FlockwiseError(
            f"model.layer={name}: a layer is stored by its name, and it resolves to another class, in "
            f"{resolved_class.__module__}; rename yours"
        )
    return name


def build_hop(
    layer_class: LayerClass,
    settings: ConvSettings,
    input_size: int,
    offset_size: int,
    random: torch.Generator,
) -> tuple[Hop, int]:
    """Return a hop initialized from `random`, and its output size. `offset_size=0` disables offsets."""
    extra_inputs = _select_extra_inputs(layer_class, offset_size)
    try:
        inspect.signature(layer_class.forward).bind(
            "self", "x", **dict.fromkeys(["edge_index", *extra_inputs])
        )
    except TypeError as error:
        raise _create_layer_error(layer_class, "needs more than an inbox has", error) from None
    arguments = _build_arguments(layer_class, settings, input_size, offset_size, extra_inputs)
    networks = (
        _list_network_sizes(input_size, settings.channels, offset_size)
        if _requires_argument(layer_class, "nn")
        else [None]
    )
    seed = int(torch.randint(MAX_SEED, (), generator=random))
    failures: list[Exception] = []
    # PyG's layers can only use the global generator, so it is seeded here and restored afterwards.
    with torch.random.fork_rng(devices=[]), ignore_warnings():
        for bipartite, sizes in product((True, False), networks):
            torch.default_generator.manual_seed(seed)
            network = {"nn": _build_network(*sizes)} if sizes else {}
            try:
                layer = layer_class(**arguments | network)
            except Exception as error:  # the exception type depends on the layer
                raise _create_layer_error(layer_class, "cannot be built", error) from error
            hop = Hop(layer, extra_inputs, bipartite)
            try:
                return hop, validate_hop(hop, input_size, offset_size)
            except Exception as error:
                failures.append(error)
    # A failed validation check is more informative than an exception from the layer.
    incompatibilities = [failure for failure in failures if isinstance(failure, IncompatibleLayerError)]
    failure = (incompatibilities or failures)[-1]
    raise _create_layer_error(layer_class, "cannot run on one agent's inbox", failure) from failure


def _get_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def _get_constructor_parameters(layer_class: LayerClass) -> dict[str, inspect.Parameter]:
    return _get_parameters(layer_class.__init__)


def _requires_argument(layer_class: LayerClass, name: str) -> bool:
    parameter = _get_constructor_parameters(layer_class).get(name)
    return parameter is not None and parameter.default is parameter.empty


def _select_extra_inputs(layer_class: LayerClass, offset_size: int) -> frozenset[str]:
    """Return the names of the inputs to pass to the layer's `forward` besides nodes and edges."""
    available = {"edge_attr", "pos"} if offset_size else set()
    if "normalize" in _get_constructor_parameters(layer_class):
        available.add("edge_weight")
    return frozenset(available & _get_parameters(layer_class.forward).keys())


def _build_arguments(
    layer_class: LayerClass,
    settings: ConvSettings,
    input_size: int,
    offset_size: int,
    extra_inputs: frozenset[str],
) -> dict[str, Any]:
    """Return the constructor arguments: the defaults that it accepts, and all the user's options."""
    available: dict[str, Any] = {
        "in_channels": input_size,
        "channels": input_size,
        "out_channels": settings.channels,
        "add_self_loops": False,  # the readout already receives the agent's inputs
        "concat": False,  # so that more heads do not lengthen the message
    }
    if "edge_attr" in extra_inputs:
        available |= dict.fromkeys(EDGE_SIZE_NAMES, offset_size)
    if "edge_weight" in extra_inputs:
        available["normalize"] = False  # the edge weights already include the sender's degree
    accepted = _get_constructor_parameters(layer_class)
    defaults = {name: value for name, value in available.items() if name in accepted}
    common = settings.model_dump(include={"heads", "aggr"}, exclude_none=True)
    return defaults | common | settings.options


def _list_network_sizes(input_size: int, output_size: int, offset_size: int) -> list[tuple[int, int] | None]:
    """Return candidate sizes of a layer's `nn`: on a node, on a node pair, or from an offset to a matrix."""
    offset_sizes = [(offset_size, input_size * output_size)] if offset_size else []
    return [(input_size, output_size), (2 * input_size, output_size), *offset_sizes]


def _build_network(input_size: int, output_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_size, NETWORK_WIDTH), nn.Tanh(), nn.Linear(NETWORK_WIDTH, output_size)
    )


def _create_layer_error(layer_class: LayerClass, problem: str, cause: Exception) -> FlockwiseError:
    reason = " ".join(str(cause).split())[:MAX_REASON_LENGTH] or type(cause).__name__
    if isinstance(cause, TypeError) and "__init__() missing" in reason:
        reason += "; plain values can be given in model.options"
    return FlockwiseError(f"layer {layer_class.__name__} {problem}: {reason}")
