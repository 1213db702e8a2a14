"""Plots of a policy during and after training."""

import io
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import MLFlowLogger
from matplotlib.figure import Figure
from PIL import Image

from flockwise.controllers.classical.base import baselines
from flockwise.controllers.policy import Policy
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import write_bytes
from flockwise.simulation.evaluation import Evaluation, evaluate
from flockwise.simulation.recording import simulate
from flockwise.training.callbacks import ClosedLoopCost
from flockwise.training.loop_progress import count_completed_epochs, get_validation_epoch
from flockwise.visualization.cost_plot import plot_costs
from flockwise.visualization.episode_plots import plot_episode
from flockwise.visualization.rc_params import DEFAULT_STYLE
from flockwise.visualization.rendering import render_png
from flockwise.visualization.shared_limits import SharedLimits
from flockwise.visualization.thumbnails import draw_thumbnails
from flockwise.world.episodes import Stream

AXIS_MARGIN = 0.1  # the fraction of an axis's range that is added on each side


class Plots(Callback):
    """A callback that plots the policy's velocities, paths and cost, with the baselines' costs.

    Each figure is labelled with its epoch, and has the axis limits of the previous epoch's figure unless its
    data exceeds them. Figures are logged to each `MLFlowLogger`. Without one, they are written as PNG files
    to `plots/` in the log directory.

    Args:
        every: The interval between plots, in epochs.

    Raises:
        FlockwiseError: If `every` is less than 1.
    """

    def __init__(self, every: int = 1) -> None:
        if every < 1:
            raise FlockwiseError(f"every={every}: must be at least 1")
        self.every = every
        self._previous_epoch = 0
        self._baseline_evaluations: list[Evaluation] | None = None

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        """Reset the baseline evaluations and the axis limits, and resolve the output directory."""
        self._baseline_evaluations = None
        self._scales: dict[str, SharedLimits] = defaultdict(partial(SharedLimits, AXIS_MARGIN))
        # `log_dir` is a collective operation, so every process must read it.
        self._output_directory = Path(trainer.log_dir or trainer.default_root_dir) / "plots"

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        """Start the plot interval at `trainer.current_epoch`, which is nonzero in a resumed fit."""
        self._previous_epoch = trainer.current_epoch

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        """Log the figures on rank 0, before training and after each interval of `every` epochs."""
        evaluation = ClosedLoopCost.find_default(trainer).latest
        if trainer.state.fn != "fit" or trainer.fast_dev_run or not evaluation or not trainer.is_global_zero:  # type: ignore[attr-defined]
            return
        if trainer.sanity_checking:
            epoch, is_due = 0, trainer.global_step == 0  # a resumed fit has a sanity check too
        else:
            # Validation may run several times in an epoch, or only in some epochs.
            epoch = get_validation_epoch(trainer) if trainer.should_stop else count_completed_epochs(trainer)
            is_due = epoch // self.every > self._previous_epoch // self.every
        if is_due:
            self._previous_epoch = epoch
            self._plot_policy(trainer, module.policy, evaluation, epoch)

    def log_figure(self, trainer: Trainer, name: str, figure: Figure, epoch: int) -> None:
        """Log one figure. Override this method to send figures to another destination.

        Args:
            trainer: The running Trainer.
            name: The name of the plot, such as `velocities`, `paths` or `cost`.
            figure: The figure to log.
            epoch: The number of completed epochs.
        """
        loggers = [logger for logger in trainer.loggers if isinstance(logger, MLFlowLogger)]
        for logger in loggers:
            image = Image.open(io.BytesIO(render_png(figure)))
            logger.experiment.log_image(logger.run_id, image, key=name, step=epoch, synchronous=True)
        if not loggers:
            write_bytes(self._output_directory / f"{name}-{epoch}.png", render_png(figure))

    def _plot_policy(self, trainer: Trainer, policy: Policy, evaluation: Evaluation, epoch: int) -> None:
        if self._baseline_evaluations is None:
            self._baseline_evaluations = [
                evaluate(baseline, evaluation.numbers, stream=Stream.VALIDATION, device=policy.device)
                for baseline in baselines(policy.scenario)
            ]
            self._initialize_scales(policy, self._baseline_evaluations)
        trajectory = simulate(policy, stream=Stream.VALIDATION, device=policy.device)
        with DEFAULT_STYLE:
            for name, figure in draw_thumbnails(
                trajectory, [evaluation, *self._baseline_evaluations]
            ).items():
                self._scales[name].apply_limits(figure)
                figure.supxlabel(f"epoch {epoch}", x=0.01, ha="left", fontsize="medium", fontweight="bold")
                self.log_figure(trainer, name, figure, epoch)

    def _initialize_scales(self, policy: Policy, baseline_evaluations: list[Evaluation]) -> None:
        """Extend the axis limits to the lowest-cost baseline, whose trajectory `policy` should approach."""
        if not baseline_evaluations:
            return
        costs = [evaluation.cost for evaluation in baseline_evaluations]
        best_baseline = baselines(policy.scenario)[costs.index(min(costs))]
        trajectory = simulate(best_baseline, stream=Stream.VALIDATION, device=policy.device)
        with DEFAULT_STYLE:
            for name, figure in draw_thumbnails(trajectory).items():
                self._scales[name].include_figure(figure)


def create_policy_figures(policy: Policy, evaluations: list[Evaluation], stream: Stream) -> dict[str, Figure]:
    """Return plots of `policy` in the first episode of `stream`, and of the costs of `evaluations`."""
    trajectory = simulate(policy, stream=stream, device=policy.device)
    return plot_episode(trajectory) | {"cost": plot_costs(evaluations)}
