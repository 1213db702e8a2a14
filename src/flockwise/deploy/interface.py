"""The names and shapes of an exported step's inputs, derived from the agent and its scenario."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from flockwise.controllers.agent import Agent
from flockwise.network.inbox import Inbox
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.world.obstacles import SHAPES
from flockwise.world.state import Observation

Inputs = dict[str, Tensor]
Shapes = dict[str, tuple[int, ...]]

EXAMPLE_ROW_COUNT = 3  # torch.export would specialize a size of 0 or 1 to a constant


@dataclass(frozen=True)
class InputSchema:
    """The inputs of an exported step, except `memory`."""

    sensor_sizes: dict[str, int]
    """The number of floats in each of the agent's own sensor readings."""
    row_shapes: dict[str, Shapes]
    """For each variable-length list (neighbours, bodies, obstacles): the shape of one row of each input."""

    @classmethod
    def from_agent(cls, agent: Agent) -> Self:
        """Create the schema with every input that `agent` and its scenario's guard can read."""
        scenario = agent.scenario
        vector_shape = (scenario.dimensions,)
        sensor_sizes = dict(scenario.observation_sizes)
        # The guard and the limits need these even if the controller does not observe them.
        if scenario.guard or scenario.max_speed is not None or scenario.has_headings:
            sensor_sizes["velocity"] = scenario.dimensions
        if scenario.has_headings:
            _check_not_reserved(sensor_sizes, ["heading"])
            sensor_sizes["heading"] = 1

        row_shapes: dict[str, Shapes] = {
            "neighbours": {
                **dict.fromkeys(scenario.beacon, vector_shape),
                "degrees": (),
                "messages": (agent.message_size,),
                "received": (),
                "ages": (),
            }
        }
        if scenario.guard:
            row_shapes["bodies"] = dict.fromkeys(["nearby_offsets", "nearby_velocities"], vector_shape)
        if scenario.senses_obstacles or (scenario.guard and _has_sampled_obstacles(scenario)):
            row_shapes["obstacles"] = {"obstacles": vector_shape}
        return cls(sensor_sizes, row_shapes)

    def check_sensor_names(self, output_names: Iterable[str]) -> None:
        """Raise `FlockwiseError` if a sensor has the name of another input, or one of `output_names`."""
        list_input_names = [name for shapes in self.row_shapes.values() for name in shapes]
        _check_not_reserved(self.sensor_sizes, ["memory", *output_names, *list_input_names])

    def remove_ages(self) -> Self:
        """Return a copy without the `ages` input."""
        shapes = {name: shape for name, shape in self.row_shapes["neighbours"].items() if name != "ages"}
        return replace(self, row_shapes=self.row_shapes | {"neighbours": shapes})

    def create_example_inputs(self, memory_size: int) -> Inputs:
        """Return float32 zeros for each input, with `memory_size` floats of memory."""
        shapes: Shapes = {name: (size,) for name, size in self.sensor_sizes.items()}
        shapes["memory"] = (memory_size,)
        for row_shapes in self.row_shapes.values():
            shapes |= {name: (EXAMPLE_ROW_COUNT, *shape) for name, shape in row_shapes.items()}
        return {name: torch.zeros(shape, dtype=torch.float32) for name, shape in shapes.items()}


def is_age_dependent(agent: Agent, observation: Observation, inbox: Inbox, memory: Tensor) -> bool:
    """Return whether the traced graph of `agent(observation, inbox, memory)` uses `inbox.ages`."""

    def run_agent(ages: Tensor) -> Any:
        return agent(observation, replace(inbox, ages=ages), memory)

    # The graph is never executed, so it may be specialized to values that the agent reads on the host.
    graph = make_fx(run_agent, _error_on_data_dependent_ops=False)(inbox.ages).graph
    (ages_node,) = graph.find_nodes(op="placeholder")
    return bool(ages_node.users)


def _check_not_reserved(observation_names: Iterable[str], reserved_names: Iterable[str]) -> None:
    if conflicts := sorted(set(observation_names).intersection(reserved_names)):
        raise FlockwiseError(
            f"the observation name '{conflicts[0]}' is reserved in an exported step; rename that observation"
        )


def _has_sampled_obstacles(scenario: Task) -> bool:
    return not scenario.sample(1).task.keys().isdisjoint(SHAPES)
