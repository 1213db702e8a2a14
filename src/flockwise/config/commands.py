"""The settings of each command. The library's functions use the same defaults."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from flockwise.config.base import Count, Seed, Settings
from flockwise.config.methods import MethodSettings
from flockwise.config.scenarios import WorldSettings
from flockwise.runtime.limits import MAX_EPISODES, MAX_FLOODING_BASELINE

SEED = 0
DEVICE = "cpu"
COMPILE: Literal["auto"] = "auto"
HOPS = 4
EVALUATION_EPISODES = 100
TEST_EPISODES = 200
COMPARISON_SIZES = (30, 100, 300, 1000)

EpisodeCount = Annotated[int, Field(ge=1, le=MAX_EPISODES)]
RowCapacity = Annotated[int, Field(ge=1, le=1000)]
Compile = Literal["auto"] | StrictBool


class TrainerSettings(Settings):
    """The validation, logging and hardware settings of a training run: the `trainer` of a `Plan`.

    Each field is a keyword argument, and `trainer.FIELD=VALUE` on the command line.

    Raises:
        FlockwiseError: If a keyword is not a field, or its value has the wrong type or is out of range.

    Example:
        >>> trainer = fw.TrainerSettings(device="cuda", plot_every=0)
        >>> plan = fw.Plan(fw.Mobile(), fw.Gnn(), trainer=trainer)
    """

    prefix = "trainer."

    validation_episodes: EpisodeCount = EVALUATION_EPISODES
    """number of episodes for selecting the best checkpoint"""
    test_episodes: EpisodeCount = TEST_EPISODES
    """number of episodes in the final evaluation"""
    plot_every: Annotated[int, Field(ge=0)] = 1
    """epochs between plots in MLflow; 0 logs only the final plots"""
    device: str = DEVICE
    """torch device, one of cpu, cuda and `cuda:N`"""
    compile: Compile = COMPILE
    """true, false, or auto to compile the step or replay it as a CUDA graph where that is faster"""
    processes: Annotated[int, Field(ge=1, le=64)] = 1
    """processes per machine; more than one trains with DDP"""
    nodes: Annotated[int, Field(ge=1, le=1024)] = 1
    """number of machines for DDP, each running trainer.processes processes"""


class AveragingSettings(Settings):
    """The settings of the classical controller `averaging`."""

    hops: Annotated[int, Field(ge=1, le=100)] = HOPS
    """K, the hop count of the averaging controller"""


class HungarianSettings(Settings):
    """The settings of the classical controller `hungarian`."""

    hops: Annotated[int, Field(ge=0, le=100)] = HOPS
    """the hop count of controller=averaging, from 1, or of controller=hungarian, from 0"""


class ReportSettings(Settings):
    """The sizes of the training runs and simulations in the lab report, for `write_report`.

    Each field is a keyword argument, and `FIELD=VALUE` in `flockwise report`. The defaults are the lab's.

    Raises:
        FlockwiseError: If a keyword is not a field, or its value has the wrong type or is out of range.

    Example:
        >>> fw.write_report("report", fw.ReportSettings(agents=20, epochs=2))
    """

    seed: Seed = SEED
    """random seed of the training runs and simulations"""
    episodes: Annotated[int, Field(ge=2, le=10_000)] = EVALUATION_EPISODES
    """episodes per reported cost"""
    agents: Annotated[int, Field(ge=3, le=MAX_FLOODING_BASELINE)] = WorldSettings().agents
    """agents per episode"""
    steps: Annotated[Count, Field(ge=2)] = WorldSettings().steps
    """steps per episode"""
    epochs: Count = MethodSettings().epochs
    """epochs per training run"""
    updates: Count = MethodSettings().row_updates
    """updates per epoch"""


class ExportSettings(Settings):
    """The settings that `flockwise export` shares with the function `export`."""

    episodes: Annotated[int, Field(ge=0, le=MAX_EPISODES)] | None = None
    """episodes to evaluate; by default as many as take a few seconds. 0 skips the evaluation"""
    max_neighbours: RowCapacity | None = None
    """neighbour capacity of the C step; by default the maximum in test rollouts, plus headroom"""
    max_bodies: RowCapacity | None = None
    """capacity for bodies that the guard senses; default as for max_neighbours"""
    max_obstacles: RowCapacity | None = None
    """capacity for obstacle points; default as for max_neighbours"""


class TrainCommand(Settings):
    """The settings of `flockwise train`."""

    seed: Seed = SEED
    """random seed of the initial weights and the training episodes"""
    out: str | None = None
    """directory for the checkpoints; by default a new one under outputs/"""
    name: str | None = None
    """MLflow run name; by default derived from the settings"""
    init_from: str | None = None
    """checkpoint to start from; its scenario, model and method become the defaults"""
    resume: str | None = None
    """directory of an interrupted run to continue"""


class _ControllerCommand(Settings):
    """The settings that select a controller."""

    controller: str | None = None
    """a classical controller, instead of a checkpoint"""
    checkpoint: str | None = None
    """a path, pretrained:SCENARIO, runs:/ID or latest:SCENARIO; its scenario is the default"""


class _RolloutCommand(HungarianSettings, _ControllerCommand):
    """The settings that `evaluate` and `simulate` share."""

    seed: Seed = SEED
    """random seed of the episodes"""
    device: str = DEVICE
    """torch device, one of cpu, cuda and `cuda:N`"""
    compile: Compile = COMPILE
    """true, false, or auto to compile the step or replay it as a CUDA graph where that is faster"""


class EvaluateCommand(_RolloutCommand):
    """The settings of `flockwise evaluate`."""

    episodes: EpisodeCount = EVALUATION_EPISODES
    """number of episodes"""
    baselines: bool = False
    """also evaluate the classical controllers on the same episodes; they are not written to out"""
    out: str | None = None
    """FILE.json for the summary, FILE.csv for a row per episode"""


class SimulateCommand(_RolloutCommand):
    """The settings of `flockwise simulate`."""

    episode: Annotated[int, Field(ge=0)] = 0
    """the first episode's index, as in evaluate's CSV"""
    episodes: EpisodeCount = 1
    """number of episodes; with start=, all of the file's unless episode or episodes is given"""
    start: str | None = None
    """trajectory file to replay, which supplies the sizes, first frame and references"""
    out: str | None = None
    """FILE.npz for the trajectory, FILE.gif for an animation, FILE.png, .pdf or .svg for a static image"""


FigureFormat = Literal["png", "pdf", "svg"]


class CompareCommand(Settings):
    """The settings of `flockwise compare`."""

    runs: str | None = None
    """run ids or checkpoints (as evaluate takes them), separated by commas; by default all finished runs"""
    sweep: str | None = None
    """run id of a sweep, or latest, to compare only its runs"""
    like: str | None = None
    """the run whose scenario and settings the others must share; by default the newest"""
    episodes: EpisodeCount = TEST_EPISODES
    """number of test episodes, which all runs share"""
    sizes: tuple[int, ...] = COMPARISON_SIZES
    """swarm sizes for the plot; [] to skip it"""
    out: str = "outputs/comparison"
    """directory for the tables and figures"""
    format: FigureFormat = "png"
    """file format of the figures"""


class ReportCommand(ReportSettings):
    """The settings of `flockwise report`."""

    out: str = "report"
    """directory for the page and its tables"""


class ExportCommand(ExportSettings, _ControllerCommand):
    """The settings of `flockwise export`."""

    out: str = "agent.onnx"
    """FILE.onnx, or FILE.c with a header in the same directory"""


class UiCommand(Settings):
    """The settings of `flockwise ui`."""

    port: Annotated[int, Field(ge=1, le=65535)] = 5000
    """port on 127.0.0.1"""


COMMANDS: dict[str, type[Settings]] = {
    "train": TrainCommand,
    "evaluate": EvaluateCommand,
    "simulate": SimulateCommand,
    "compare": CompareCommand,
    "report": ReportCommand,
    "export": ExportCommand,
    "ui": UiCommand,
}
