"""The settings of each built-in architecture."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt, StrictStr, model_validator

from flockwise.config.base import NamedSettings, UnusedIf
from flockwise.runtime.errors import FlockwiseError

Width = Annotated[int, Field(ge=1, le=1024)]
Taps = Annotated[int, Field(ge=1, le=32)]
ShiftKind = Literal["symmetric", "mean", "spectral"]
Option = StrictBool | Annotated[StrictInt, Field(le=1024)] | StrictFloat | StrictStr | None

ONE_TAP = UnusedIf(
    lambda taps: (taps if isinstance(taps, int) else max(taps)) == 1, "model.taps of 1 shifts no signal"
)
NO_EDGE_FEATURES = UnusedIf(
    lambda layer, model, scenario: not model.replace(offsets=True).build(scenario).reads_offsets,
    "model.layer={layer} takes no edge features",
)


class ModelSettings(NamedSettings):
    """The base class of all architecture settings.

    Each field is a keyword argument of the architecture, and `model.FIELD=VALUE` on the command line.
    """

    prefix = "model."


class ShiftSettings(ModelSettings):
    """The settings of an architecture that is built from delayed graph filters.

    A filter with K taps aggregates over K - 1 hops, and each hop takes one step.
    """

    shift: ShiftKind = "symmetric"
    """shift operator; respectively D^-½ A D^-½, D^-1 A, or A/λmax, which uses global information"""


class FeedforwardSettings(ShiftSettings):
    """The settings of an architecture without recurrence, which uses `shift` only with two or more taps."""

    shift: Annotated[ShiftKind, ONE_TAP] = "symmetric"


class FilterSettings(FeedforwardSettings):
    """The settings of `Filter`, a single linear graph filter."""

    taps: Taps = 4
    """K, the number of filter taps"""


class GnnSettings(FeedforwardSettings):
    """The settings of `Gnn`, a stack of graph filters with tanh activations.

    Raises:
        FlockwiseError: If `taps` does not have exactly one more entry than `widths`.
    """

    widths: Annotated[tuple[Width, ...], Field(max_length=8)] = (64,)
    """number of features in each hidden layer"""
    taps: tuple[Taps, ...] = (4, 1)
    """K, the number of filter taps, of each hidden layer and then the output layer"""

    @model_validator(mode="after")
    def _check_taps_per_layer(self) -> Self:
        if len(self.taps) != len(self.widths) + 1:
            raise FlockwiseError(
                f"model.taps needs {len(self.widths) + 1} entries, not {len(self.taps)}: one for each of "
                "model.widths and one for the output layer"
            )
        return self


class AggregationSettings(ShiftSettings):
    """The settings of `Aggregation`, a convolutional network over the diffusion sequence."""

    shift: ShiftKind = "mean"
    taps: Annotated[Taps, Field(ge=2)] = 5
    """length of each agent's diffusion sequence"""
    channels: Width = 16
    """channels of the convolution over that sequence"""
    width: Width = 32
    """width of the dense layer"""


class GrnnSettings(ShiftSettings):
    """The settings of `Grnn`, a graph recurrent neural network."""

    shift: ShiftKind = "mean"
    update: Literal["residual", "replace"] = "residual"
    """residual corrects the state by the neighbours' disagreement; replace, as published, recomputes it"""
    hidden: Width = 8
    """size of the recurrent state"""
    taps: Taps = 2
    """K, the number of taps of the recurrent filter"""
    width: Width = 16
    """width of the readout"""


GRNN_FORMAT_1 = {"update": "replace"}
"""The values of the settings that files of format 1 omit."""


class ConvSettings(ModelSettings):
    """The settings of `Conv`, a stack of PyTorch Geometric layers followed by a readout network."""

    layer: str = "GCNConv"
    """a class of torch_geometric.nn.conv, or a MessagePassing subclass that the program has defined"""
    hops: Annotated[int, Field(ge=1, le=8)] = 3
    """number of layers; each delays its input by one step"""
    channels: Width = 6
    """number of features per layer, which is also the message size per hop"""
    width: Width = 64
    """width of the readout"""
    offsets: Annotated[bool, NO_EDGE_FEATURES] = True
    """use the offsets to the neighbours as edge features, if the layer accepts any"""
    near_identity: bool = True
    """initialise square weights near the identity and biases to zero; false uses the layer's initialiser"""
    heads: Annotated[int, Field(ge=1, le=32)] | None = None
    """number of attention heads, which are averaged; null uses the layer's default"""
    aggr: str | None = None
    """message aggregation, such as mean, sum or max; null uses the layer's default"""
    options: dict[str, Option | list[Option]] = {}  # noqa: RUF012 (pydantic copies it)
    """additional arguments of the layer, such as `{kernel_size:3}`"""


class GatedSettings(ModelSettings):
    """The settings of `Gated`, consensus with momentum whose gains come from a recurrent network."""

    hidden: Width = 16
    """size of the recurrent state"""
    tags: Width = 4
    """number of learned scalars in each message"""
    link_width: Width = 8
    """width of the network that gates a link"""
    momentum: bool = True
    """false, for an ablation, disables momentum"""
    link_gates: bool = True
    """false, for an ablation, uses constant link weights"""
    readout_gates: bool = True
    """false, for an ablation, combines the estimates with constant weights"""


class AdaptiveSettings(ModelSettings):
    """The settings of `Adaptive`, self-healing consensus whose estimates a network combines."""

    width: Width = 32
    """width of the two hidden layers"""
    healing: bool = True
    """false, for an ablation, disables error correction of the mean reading"""
    version: Annotated[int, Field(ge=1, le=2)] = 2
    """1 is the architecture of release 0.2.0, which its checkpoints need"""


class NavigatorSettings(ModelSettings):
    """The settings of `Navigator`, a graph network with rules for the right of way and dead ends."""

    width: Width = 48
    """width of the readout's two hidden layers"""
    link_width: Width = 24
    """width of the networks applied to each neighbour and obstacle point"""
    channels: Width = 12
    """output features of each of those networks"""
    memory: bool = True
    """false, for an ablation, disables detours and the memory of priorities"""
    messages: bool = True
    """false, for an ablation, ignores the neighbours' messages"""


class AssignerSettings(ModelSettings):
    """The settings of `Assigner`, a recurrent graph network that attends over candidate goals."""

    width: Width = 48
    """width of the network that updates an agent's state"""
    channels: Width = 32
    """number of features of each candidate goal"""
    hidden: Annotated[Width, Field(ge=4)] = 12
    """size of the recurrent state"""
    memory: bool = True
    """false, for an ablation, clears the memory at every step"""
    messages: bool = True
    """false, for an ablation, ignores the neighbours' messages"""
