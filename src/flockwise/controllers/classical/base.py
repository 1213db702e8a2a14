"""Base classes of the classical controllers, and their lookup by name."""

from typing import Any, ClassVar

from flockwise.config.registry import CONTROLLERS
from flockwise.controllers.agent import Agent
from flockwise.controllers.base import Controller
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import MAX_AGENTS
from flockwise.scenarios.task import Task


class Classical(Controller):
    """A controller without learned weights. Its `name` must be in `scenario.baselines`."""

    name: ClassVar[str]
    max_baseline_agents: ClassVar[int] = MAX_AGENTS
    """The largest swarm for which `baselines` includes the controller."""

    def __init__(self, scenario: Task) -> None:
        if self.name not in (supported := _list_supported_controllers(scenario)):
            hint = f"choose from: {', '.join(supported)}" if supported else "it has no classical controller"
            raise FlockwiseError(f"controller '{self.name}' does not work in '{scenario.name}'; {hint}")
        self.scenario = scenario
        self.label = self.name


class ClassicalAgent(Agent, Classical):
    """A classical controller whose messages have a fixed size."""

    def __init__(self, scenario: Task) -> None:
        Agent.__init__(self, scenario)
        Classical.__init__(self, scenario)


def classical(name: str, scenario: Task, **options: Any) -> Controller:
    """Create a classical (not learned) controller by name.

    Args:
        name: One of `scenario.baselines`: `"centralized"`, `"flooding"`, `"consensus"`,
            `"reading_consensus"`, `"averaging"`, `"local"`, `"direct"`, `"nearest_goal"` or `"hungarian"`.
        scenario: The scenario that the controller acts in.
        **options: The controller's settings. Only `"averaging"` and `"hungarian"` have one, `hops`.

    Returns:
        The controller.

    Raises:
        FlockwiseError: If `name` is unknown or `scenario` does not support it.
    """
    return CONTROLLERS.load(name)(scenario, **options)


def baselines(scenario: Task) -> list[Controller]:
    """Create the classical controllers to compare a policy with.

    Args:
        scenario: The scenario that the controllers act in.

    Returns:
        The controllers that `scenario` supports. `"flooding"` is omitted in a large swarm, because its memory
        is quadratic in the number of agents. `"hungarian"` is always omitted, because it is slow.
    """
    return [
        classical(name, scenario)
        for name in _list_supported_controllers(scenario)
        if scenario.agents <= CONTROLLERS.load(name).max_baseline_agents
    ]


def _list_supported_controllers(scenario: Task) -> list[str]:
    return [name for name in scenario.baselines if name != "centralized" or scenario.has_expert]
