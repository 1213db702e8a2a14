"""The settings of each built-in training method."""

from typing import Annotated, Any

from pydantic import Field

from flockwise.config.base import Count, NamedSettings, NonNegative, Positive, UnusedIf


def _count_imitation_epochs(method: "MethodSettings") -> int:
    return min(getattr(method, "imitation_epochs", method.epochs), method.epochs)


NO_IMITATION = UnusedIf(
    lambda method: _count_imitation_epochs(method) == 0, "nothing is imitated (method.imitation_epochs=0)"
)
NO_CLOSED_LOOP = UnusedIf(
    lambda method: _count_imitation_epochs(method) == method.epochs,
    "method.imitation_epochs={method.imitation_epochs} leaves no epoch for the closed loop",
)
NO_ROW_BATCHES = UnusedIf(
    lambda model, has_stages: not has_stages,
    "this {model.name} model trains on complete episodes; see method.episode_updates",
)
NO_EPISODE_BATCHES = UnusedIf(
    lambda method, model, has_stages: has_stages and NO_CLOSED_LOOP.condition(method),
    "this {model.name} model imitates on shuffled agent-steps; see method.row_updates",
)
NO_PENALTY = UnusedIf(
    lambda scenario, has_crowding_penalty: not has_crowding_penalty,
    "scenario={scenario.name} has no separation penalty",
)
ZERO_PENALTY = UnusedIf(lambda separation_weight: separation_weight == 0, "method.separation_weight=0")


class MethodSettings(NamedSettings):
    """The optimisation settings of all training methods.

    Each field is a keyword argument of the method, and `method.FIELD=VALUE` on the command line. A method
    trains on one of two types of batch:

    - Shuffled agent-steps, sized by `batch_rows` and `row_updates`, when a policy without learned messages
      imitates the expert.
    - Complete episodes, sized by `batch_episodes`, `episode_updates` and `window`, in all other cases.
    """

    prefix = "method."

    epochs: Annotated[int, Field(ge=1, le=10_000)] = 12
    """number of epochs; each ends with a validation"""
    learning_rate: Positive = 0.01
    """Adam's learning rate"""
    cosine_decay: bool = True
    """decay the learning rate to zero over the epochs"""
    batch_episodes: Annotated[Count, NO_EPISODE_BATCHES] = 8
    """batch size in episodes, for closed loop or for imitation by a policy with learned messages"""
    episode_updates: Annotated[Count, NO_EPISODE_BATCHES] = 15
    """batches of complete episodes per epoch"""
    window: Annotated[Count, NO_EPISODE_BATCHES] = 100
    """steps of truncated backpropagation through time; each window is one update"""
    gradient_clip: Annotated[Positive, NO_EPISODE_BATCHES] = 1.0
    """maximum gradient norm in backpropagation through time"""
    episodes: Annotated[Count, NO_IMITATION] = 30
    """number of expert rollouts; DAgger adds the same number in each epoch"""
    batch_rows: Annotated[Count, NO_IMITATION, NO_ROW_BATCHES] = 32_768
    """agent-steps per shuffled batch, for imitation by a policy without learned messages"""
    row_updates: Annotated[Count, NO_IMITATION, NO_ROW_BATCHES] = 200
    """shuffled batches per epoch"""


class CloningSettings(MethodSettings):
    """The settings of `Cloning`, which samples expert rollouts once and so defaults to more `episodes`."""

    episodes: int = 100


class ClosedLoopSettings(MethodSettings):
    """The settings of `ClosedLoop`, which backpropagates the cost through the simulator.

    The fields for imitation apply only during the first `imitation_epochs`. In `variations`, a pair of
    numbers is a range to sample from, and any other list is a set of alternatives.
    """

    batch_episodes: int = 16
    imitation_epochs: Annotated[int, Field(ge=0)] = 0
    """number of initial epochs that run DAgger"""
    separation_weight: Annotated[NonNegative, NO_CLOSED_LOOP, NO_PENALTY] = 100.0
    """weight of the separation penalty, in scenarios that have one"""
    separation_margin: Annotated[Positive, NO_CLOSED_LOOP, NO_PENALTY, ZERO_PENALTY] = 1.6
    """distance at which the penalty starts, in multiples of safe_distance"""
    variations: Annotated[tuple[dict[str, Any], ...], NO_CLOSED_LOOP] = ()
    """scenario values or ranges that batches cycle through, such as `[{},{agents:[5,300]}]`"""
    relative: Annotated[bool, NO_CLOSED_LOOP] = False
    """minimise the logarithm of the loss, so that variations with small costs have equal weight"""
