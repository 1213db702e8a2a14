"""The export pipeline: add the guard to a controller, validate it, trace it and write the file."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path

from flockwise.config.commands import ExportSettings
from flockwise.controllers.agent import Agent
from flockwise.controllers.base import Controller
from flockwise.deploy.capacity import compute_capacities
from flockwise.deploy.datasheet import Datasheet
from flockwise.deploy.graph import trace_robot
from flockwise.deploy.onnx_writer import write_onnx
from flockwise.deploy.robot import Robot
from flockwise.deploy.validation import compute_default_episode_count, validate_agent
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import require_replaceable


def export(
    policy: Controller,
    path: str | Path,
    *,
    guard: bool | None = None,
    progress: Callable[[float], object] | None = None,
    **settings: int | None,
) -> Datasheet:
    """Write one agent's step as an ONNX file, or as C source with a header.

    The step contains the controller, the guard and the limits, at the settings of `policy.scenario`. It is
    first evaluated on test episodes. The manual's page "On a robot" lists its inputs and outputs.

    Args:
        policy: A learned policy, or a decentralized classical controller with messages of a fixed size.
        path: The output file. The suffix `.c` selects C, and also writes the `.h` file; any other, ONNX.
        guard: Whether to include the guard. By default it is included if the scenario supports one, even if
            the policy was trained without it.
        progress: Called with the completed fraction of the evaluation, from 0 to 1.
        **settings: `episodes` is the number of test episodes, and 0 skips the evaluation. For C,
            `max_neighbours`, `max_bodies` and `max_obstacles` are the list capacities; by default they are
            measured in the test episodes.

    Returns:
        The file's datasheet. Print it for the assumptions, the safety guarantee and the measured metrics.
        Its `metadata` dictionary has the same values by name.

    Raises:
        FlockwiseError: If `policy` cannot run on a single robot, a setting is invalid or unused, or `path`
            exists and was not written by flockwise. Also if the evaluation violates the safety guarantee, or
            if a baseline outperforms the policy at settings that it was not trained for.
    """
    options = ExportSettings(**settings)
    path = Path(path).expanduser()
    is_c = path.suffix.lower() == ".c"
    robot = _build_robot(policy, guard)
    requested_row_counts = {
        "neighbours": options.max_neighbours,
        "bodies": options.max_bodies,
        "obstacles": options.max_obstacles,
    }
    _check_capacities_used(requested_row_counts, robot, is_c)
    require_replaceable(path)
    if is_c:
        from flockwise.deploy import c_writer  # the code generator takes a second to import

        c_writer.check_c_names(robot, path)
        require_replaceable(path.with_suffix(".h"))

    episode_count = options.episodes
    if episode_count is None:
        episode_count = compute_default_episode_count(robot.scenario)
    validation = validate_agent(robot.agent, episode_count, progress) if episode_count else None
    capacities = compute_capacities(robot, requested_row_counts, episode_count) if is_c else {}
    datasheet = Datasheet.from_robot(robot, validation, capacities)
    if is_c:
        c_writer.write_c(trace_robot(robot), robot, capacities, datasheet, path)
    else:
        write_onnx(trace_robot(robot), datasheet, path)
    return datasheet


def _build_robot(policy: Controller, guard: bool | None) -> Robot:
    """Return a `Robot` with a frozen CPU copy of `policy`. `guard=None` enables the guard if possible."""
    if not isinstance(policy, Agent):
        raise FlockwiseError(
            f"{policy.label} cannot run on a robot: it is not a per-agent step with messages of a fixed size"
        )
    agent = copy.deepcopy(policy).cpu().eval().requires_grad_(False)
    scenario = agent.scenario
    # `scenario.guard` is ignored: training often disables the guard, and an export must do so explicitly.
    guard = scenario.can_be_guarded if guard is None else guard
    if guard != scenario.guard:
        agent = agent.with_scenario(scenario.replace(guard=guard))
    return Robot(agent).eval()


def _check_capacities_used(requested_row_counts: Mapping[str, int | None], robot: Robot, is_c: bool) -> None:
    """Raise `FlockwiseError` if `requested_row_counts` sets a capacity that the file does not have."""
    for name, row_count in requested_row_counts.items():
        if row_count is not None and not (is_c and name in robot.schema.row_shapes):
            reason = f"this agent senses no {name}" if is_c else "only a .c file has a capacity"
            raise FlockwiseError(f"max_{name}={row_count} has no effect: {reason}")
