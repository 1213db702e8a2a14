"""The policies of the lab report, and the evaluations, tables and figures that its answers share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from matplotlib.figure import Figure

from flockwise.checkpoints.checkpoint import Checkpoint
from flockwise.controllers.base import Controller
from flockwise.controllers.classical.base import classical
from flockwise.controllers.policies.gnn import Gnn
from flockwise.controllers.policy import Policy
from flockwise.reporting.page import Table
from flockwise.scenarios.task import Task
from flockwise.simulation.evaluation import Evaluation, evaluate
from flockwise.simulation.recording import simulate
from flockwise.simulation.tables import HEADINGS, format_rows
from flockwise.visualization.episode_plots import plot_paths, plot_velocities


@dataclass(frozen=True)
class TrainedGnn:
    """One of the GNNs that the report trains."""

    checkpoint: Checkpoint
    run_name: str
    initialization: str
    """A description of the initial weights, such as "random weights"."""

    @property
    def scenario(self) -> Task:
        """The scenario that the GNN was trained in."""
        return self.checkpoint.scenario

    def build_policy(self, scenario: Task | None = None) -> Policy:
        """Return the trained policy for `scenario`, by default the training scenario."""
        return self.checkpoint.policy(scenario)

    def describe_parameters(self) -> dict[str, object]:
        """Return descriptions of the architecture and the training, keyed by their heading in the report."""
        checkpoint = self.checkpoint
        model = checkpoint.model
        method = checkpoint.method
        assert isinstance(model, Gnn)
        widths = [self.scenario.input_size(checkpoint.inputs), *model.widths, self.scenario.dimensions]
        layers = [
            f"{taps} tap{'s' if taps > 1 else ''} from {input_width} to {output_width} features"
            for taps, (input_width, output_width) in zip(model.taps, pairwise(widths), strict=True)
        ]
        epochs = "1 epoch" if method.epochs == 1 else f"{method.epochs} epochs, each"
        return {
            "architecture": f"graph filters: {', tanh, '.join(layers)}; {model.shift} shift operator",
            "inputs": ", ".join(checkpoint.inputs),
            "size": describe_policy_size(self.build_policy()),
            "training": (
                f"DAgger in {self.scenario.name}, from {self.initialization}: {epochs} with "
                f"{method.episodes} new trajectories and {method.row_updates} updates on up to "
                f"{method.batch_rows:,} agent-steps"
            ),
            "optimizer": (
                f"Adam on the mean squared error of the action, with a learning rate of "
                f"{method.learning_rate:g}{' and cosine decay' if method.cosine_decay else ''}; "
                "the epoch with the lowest validation cost is selected"
            ),
            "source": f"{self.run_name} ({checkpoint.source})",
        }


@dataclass(frozen=True)
class Lab:
    """The GNN of each of the lab's scenarios, and the test episodes that all controllers share."""

    static: TrainedGnn
    mobile: TrainedGnn
    collision: TrainedGnn
    pretrained: dict[str, Checkpoint]
    """The pretrained checkpoints, by scenario name."""
    episode_count: int
    seed: int

    def evaluate_controller(
        self, controller: Controller, label: str | None = None, explain: bool = False
    ) -> Evaluation:
        """Evaluate `controller` on the report's episodes. `label` replaces its name in the result."""
        result = evaluate(controller, self.episode_count, self.seed, explain=explain)
        return replace(result, controller=label or controller.label)

    def evaluate_baselines(self, scenario: Task, *names: str) -> list[Evaluation]:
        """Evaluate the classical controllers `names` in `scenario`."""
        return [self.evaluate_controller(classical(name, scenario)) for name in names]

    def build_cost_table(self, name: str, results: Sequence[Evaluation]) -> Table:
        """Return the table `name` of the costs in `results`, with any safety metrics and potential."""
        columns = ["safe_fraction", "median_separation"] if results[0].scenario.requirements else []
        if "potential" in results[0].per_episode:
            columns.append("potential")
        headings = ["controller", "cost", *(HEADINGS.get(column, column) for column in columns)]
        display_rows = [{heading: row[heading] for heading in headings} for row in format_rows(results)]
        csv_rows = [
            {"controller": result.controller}
            | {key: result.figures()[key] for key in ("cost", "cost_ci95", *columns)}
            for result in results
        ]
        scope = f"the {results[0].scenario.name} scenario"
        if len({result.scenario.name for result in results}) > 1:
            scope = "each row's own scenario"
            for row, result in zip(display_rows, results, strict=True):
                row["scenario"] = result.scenario.name
        caption = (
            f"Cost (16) in m²/s², with its 95% interval, over {self.episode_count} simulations of {scope}."
        )
        if "potential" in columns:
            caption += " Cost (29) is this cost, plus the potential, plus a constant."
        return Table(name, caption, display_rows, csv_rows)

    def build_velocity_figure(self, controller: Controller, caption_prefix: str = "") -> dict[str, Figure]:
        """Return the velocity plot of the first episode of `controller`, keyed by its caption."""
        caption = f"{caption_prefix}Agents' velocities against the mean reference, in the first simulation."
        return {caption: plot_velocities(simulate(controller, seed=self.seed))}

    def build_path_figure(self, controller: Controller) -> dict[str, Figure]:
        """Return the path plot of the first episode of `controller`, keyed by its caption."""
        return {"Paths in the same simulation.": plot_paths(simulate(controller, seed=self.seed))}


def describe_policy_size(policy: Policy) -> str:
    """Return the parameter count and the message size of `policy` as text."""
    return f"{policy.parameter_count:,} parameters, {policy.message_size} floats a message"
