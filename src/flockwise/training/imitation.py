"""Methods that minimize the mean squared error between the policy's and the expert's actions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torch import Tensor
from torch.nn.functional import mse_loss

from flockwise.config.methods import CloningSettings
from flockwise.controllers.policy import Policy
from flockwise.simulation.rollout import Step
from flockwise.simulation.scan import EagerWindowLosses
from flockwise.training.batches import Batch, Batches, episodes_in
from flockwise.training.demonstrations import Demonstrations, create_replay_override, label_step
from flockwise.training.method import Method
from flockwise.training.source import Source

if TYPE_CHECKING:
    from lightning.pytorch import Callback


class Imitation(Method):
    """The base class of methods that train on `Demonstrations`."""

    def losses(self, policy: Policy, batch: Batch) -> Iterator[Tensor]:
        """Return an iterator over the squared action error of `policy` in each window of `batch`."""
        return compute_imitation_losses(policy, batch, self)


class Cloning(CloningSettings, Imitation):
    """Behavioural cloning: imitation of the expert on the states of the expert's rollouts."""

    name = "cloning"

    def batches(self, source: Source) -> Batches:
        """Return batches of the expert's demonstrations in the episodes of `source`."""
        return Demonstrations(source, self, dagger_iterations=0)


class Dagger(Imitation):
    """DAgger (Ross et al., 2011): imitation on the states of the expert's and the policy's rollouts."""

    name = "dagger"

    def batches(self, source: Source) -> Batches:
        """Return batches of demonstrations in the episodes of `source`, which each epoch extends."""
        return Demonstrations(source, self, dagger_iterations=self.epochs)

    def callbacks(self) -> list["Callback"]:
        """Return a `DaggerIterations` callback."""
        from flockwise.training.callbacks import DaggerIterations

        return [DaggerIterations()]


def compute_imitation_losses(policy: Policy, batch: Batch, method: Method) -> Iterator[Tensor]:
    """Return an iterator over the losses of `policy` on a `batch` from `Demonstrations`.

    A batch of agent-steps has one loss. A batch of whole episodes has one for each `method.window` steps.
    """
    if "labels" in batch:
        stages = policy.stages()
        assert stages
        return iter([mse_loss(stages.readout(batch["inputs"]), batch["labels"])])
    override = create_replay_override(batch)
    return EagerWindowLosses(policy, episodes_in(batch), _compute_step_loss, method.window, override)


def _compute_step_loss(step: Step) -> Tensor:
    """Return the term of `step` in the mean squared error over all steps, agents and axes."""
    return mse_loss(*label_step(step), reduction="sum") / (step.actions.numel() * step.scenario.steps)
