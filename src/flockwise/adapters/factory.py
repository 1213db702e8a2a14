"""Entry points of the adapters. This module can be imported without their optional dependencies."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from flockwise.runtime.errors import FlockwiseError, create_unknown_name_error
from flockwise.scenarios.task import Task
from flockwise.world.episodes import Stream

if TYPE_CHECKING:
    from flockwise.adapters.swarm_env import SwarmEnv

STREAMS_BY_NAME = {stream.name.lower(): stream for stream in Stream}


def parallel_env(scenario: Task, *, stream: Stream | str = Stream.TRAINING) -> "SwarmEnv":
    """Create a PettingZoo `ParallelEnv` that simulates `scenario`.

    An agent observes the task's inputs, `[inputs]`, and its action is an acceleration `[d]` in m/s². Its
    reward is the step's negated cost divided by the number of agents. Agents exchange no messages.

    Args:
        scenario: The task to simulate.
        stream: The random stream of the episodes: `"training"`, `"validation"`, or `"test"` for the episodes
            that `evaluate` uses.

    Returns:
        The environment. Call its `reset` before the first `step`.

    Raises:
        FlockwiseError: If the `pettingzoo` extra is not installed, `scenario` is not a `Task`, or `stream` is
            unknown.
    """
    if find_spec("pettingzoo") is None:
        raise FlockwiseError("PettingZoo is an extra; in the checkout, run: pip install '.[pettingzoo]'")
    if not isinstance(scenario, Task):
        raise FlockwiseError(f"parallel_env takes a scenario, such as fw.Mobile(), not {scenario!r:.60}")
    if not isinstance(stream, Stream):
        if stream not in STREAMS_BY_NAME:
            raise create_unknown_name_error("stream", stream, STREAMS_BY_NAME)
        stream = STREAMS_BY_NAME[stream]

    from flockwise.adapters.swarm_env import SwarmEnv

    return SwarmEnv(scenario, stream)
