"""Pretrained policies exported with the guard, as ONNX and as C, on simulated and on invalid inputs."""

import json
import re
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch

import flockwise as fw
from benchmarks import microcontroller
from flockwise.deploy.neighborhood import NO_MESSAGE
from flockwise.world.guard import Guard
from tests.support.exported_agents import (
    CANNOT_BRAKE,
    CROWDED,
    FAULT,
    LEFT_OUT,
    OK,
    GuardedExport,
    replay_episode,
    requires_gcc,
    skip_unless_installed,
)
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.xdist_group("guarded exports")

# Small and dense, so that agents detect neighbours, obstacles and inactive bodies in the same step.
NAVIGATION = fw.Navigation(
    **{"dimensions": 3, "agents": 12, "side": 0.75, "obstacles": 3, "steps": 60},
    **{"latency": 0.09, "link_loss": 0.25, "stagger": 0.3, "reboots": 0.3, "dropouts": 0.2},
)
COLLISION = fw.Collision(
    agents=6, steps=25, density=0.1, degree=3, launch="rest", latency=0.2, link_loss=0.25, dropouts=0.2
)
OLD_RUNTIME_PYTHON = REPOSITORY_ROOT / "build/old-onnxruntime/bin/python"
INVALID_VALUES = [np.nan, np.inf, -np.inf, 1e30]
NEIGHBOUR_INPUTS = ["offsets", "relative_velocities", "degrees", "messages", "received", "ages"]
BODY_INPUTS = ["nearby_offsets", "nearby_velocities"]
LIST_INPUTS = [*NEIGHBOUR_INPUTS, *BODY_INPUTS, "obstacles"]


@pytest.fixture(scope="module")
def navigation_export(tmp_path_factory):
    return GuardedExport("navigation", NAVIGATION, tmp_path_factory.mktemp("navigation"))


@pytest.fixture(scope="module")
def collision_export(tmp_path_factory):
    return GuardedExport("collision", COLLISION, tmp_path_factory.mktemp("collision"))


@pytest.fixture(params=["navigation_export", "collision_export"])
def export(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["onnx", pytest.param("c", marks=requires_gcc)])
def run_step(request, export):
    return export.load_step(request.param)


@cache
def replay_onnx_episode(export):
    return list(replay_episode(export.policy, export.load_step("onnx")))


@cache
def find_typical_inputs(export):
    """Return the inputs of a moving, non-braking agent with messages from its first two neighbours."""
    for step, _, inputs, (action, _, _) in replay_onnx_episode(export):
        has_messages = step.state.step > 5 and inputs["received"][:2].sum() == 2
        has_obstacles = len(inputs["obstacles"]) or not export.policy.scenario.senses_obstacles
        if (
            has_messages
            and has_obstacles
            and np.abs(action - compute_braking_action(export, inputs)).max() > 0.5
        ):
            return inputs
    raise AssertionError("no step of the episode has typical inputs")


def compute_braking_action(export, inputs):
    velocity = torch.tensor(inputs["velocity"], dtype=torch.float32)
    return Guard.from_settings(export.policy.scenario).compute_braking_action(velocity).numpy()


def replace_first_element(inputs, name, value):
    """Return a copy of `inputs` in which the first element of the input `name` is `value`."""
    values = np.array(inputs[name], float)
    values.flat[0] = value
    return inputs | {name: values}


def clear_lists(inputs):
    return inputs | {name: inputs[name][:0] for name in LIST_INPUTS}


def read_header_constant(export, name):
    return int(microcontroller.read_header_constant(export.directory / "agent.h", name))


def assert_outputs_close(actual_outputs, expected_outputs):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-5, equal_nan=False)


def test_guarded_step_matches_simulator(export, run_step):
    scenario = export.policy.scenario
    filtered_count = 0
    for step, agent, _, (action, _, _) in replay_episode(export.policy, run_step):
        expected = step.actions[0, agent]
        np.testing.assert_allclose(action, expected, atol=1e-4, rtol=0)
        assert run_step.status == OK
        unfiltered = scenario.limit_action(step.output[agent], step.state.velocities[0, agent])
        filtered_count += (expected - unfiltered).abs().max() > 0.01
    assert filtered_count >= 5


def test_zero_vectors_and_empty_lists_give_zero_action(export, run_step):
    inputs = {name: np.zeros_like(values) for name, values in find_typical_inputs(export).items()}
    action, _, message = run_step(clear_lists(inputs))
    assert not action.any()
    assert run_step.status == OK
    assert NO_MESSAGE not in message


@pytest.mark.parametrize("value", INVALID_VALUES)
def test_neighbour_with_invalid_beacon_is_excluded(export, run_step, value):
    inputs = find_typical_inputs(export)
    expected = run_step(inputs | {name: inputs[name][1:] for name in NEIGHBOUR_INPUTS})
    assert not np.allclose(np.concatenate(expected), np.concatenate(run_step(inputs)))
    for name in export.policy.scenario.beacon:
        assert_outputs_close(run_step(replace_first_element(inputs, name, value)), expected)


def test_invalid_or_stale_message_is_treated_as_lost(export, run_step):
    # A policy may read the degree of a link whose message is lost, and an invalid degree is replaced by 1.
    inputs = replace_first_element(find_typical_inputs(export), "degrees", 1)

    def compute_outputs(name, value):
        return np.concatenate(run_step(replace_first_element(inputs, name, value)))

    expected = compute_outputs("received", 0)
    max_age = export.datasheet.metadata["max_age"]
    changes = [(name, value) for name in ("messages", "degrees") for value in INVALID_VALUES]
    for name, value in [*changes, ("ages", np.nan), ("ages", np.inf), ("ages", max_age + 1)]:
        np.testing.assert_array_equal(compute_outputs(name, value), expected)
    assert not np.array_equal(compute_outputs("ages", max_age), expected)


@pytest.mark.parametrize("value", INVALID_VALUES)
def test_sensor_fault_brakes_preserves_memory_and_sends_no_message(export, run_step, value):
    inputs = find_typical_inputs(export)
    controller_memory = slice(export.policy.memory_size)
    for name in export.policy.scenario.observation_sizes:
        action, memory, message = run_step(replace_first_element(inputs, name, value))
        np.testing.assert_allclose(action, compute_braking_action(export, inputs), atol=1e-4)
        np.testing.assert_array_equal(memory[controller_memory], inputs["memory"][controller_memory])
        assert np.isfinite([*memory, *message]).all()
        assert run_step.status == FAULT

        receiver_inputs = inputs | {"messages": np.vstack([message, inputs["messages"][1:]])}
        expected = run_step(replace_first_element(inputs, "received", 0))
        assert_outputs_close(run_step(receiver_inputs), expected)


def test_permanent_velocity_fault_brakes_to_rest(export, run_step):
    inputs = find_typical_inputs(export)
    velocity = inputs["velocity"].copy()
    memory = inputs["memory"]
    for _ in range(300):
        action, memory, _ = run_step(inputs | {"velocity": velocity * np.nan, "memory": memory})
        velocity += export.policy.scenario.sample_time * action
    assert np.abs(velocity).max() < 1e-3 < np.abs(inputs["velocity"]).max()


@pytest.mark.parametrize("value", INVALID_VALUES)
def test_invalid_body_or_obstacle_brakes(export, run_step, value):
    scenario = export.policy.scenario
    offsets_in_range = 0.99 * Guard.from_settings(scenario).reach * np.eye(1, scenario.dimensions)
    inputs = find_typical_inputs(export) | {
        "nearby_offsets": offsets_in_range,
        "nearby_velocities": np.zeros_like(offsets_in_range),
    }
    braking_action = compute_braking_action(export, inputs)
    assert not np.allclose(run_step(inputs)[0], braking_action, atol=0.1)
    for name in [*BODY_INPUTS, "obstacles"] if scenario.senses_obstacles else BODY_INPUTS:
        action, memory, message = run_step(replace_first_element(inputs, name, value))
        np.testing.assert_allclose(action, braking_action, atol=1e-5)
        assert np.isfinite([*memory, *message]).all()
        assert run_step.status == FAULT


def test_invalid_memory_is_reset_to_zeros(export, run_step):
    inputs = find_typical_inputs(export)
    expected = run_step(inputs | {"memory": np.zeros_like(inputs["memory"])})
    assert_outputs_close(run_step(replace_first_element(inputs, "memory", np.nan)), expected)


@pytest.mark.parametrize("memory_value", [0, np.nan])
def test_status_is_cannot_brake_until_velocity_has_been_read(export, run_step, memory_value):
    valid_inputs = find_typical_inputs(export)
    invalid_inputs = replace_first_element(valid_inputs, "velocity", np.nan)
    memory = np.full(run_step.memory_size, memory_value)
    for expected_status in CANNOT_BRAKE, CANNOT_BRAKE, OK, FAULT, FAULT:
        inputs = valid_inputs if expected_status == OK else invalid_inputs
        action, memory, _ = run_step(inputs | {"memory": memory})
        assert memory[-1] == run_step.status == expected_status
        assert np.isfinite(action).all()


@requires_gcc
@pytest.mark.parametrize(
    ("list_name", "input_name", "range_scale"),
    [("BODIES", "nearby_offsets", 1.0), ("OBSTACLES", "obstacles", 0.5)],
)
def test_c_status_reports_entries_beyond_capacity(navigation_export, list_name, input_name, range_scale):
    c_step, onnx_step = navigation_export.load_step("c"), navigation_export.load_step("onnx")
    guard_range = range_scale * Guard.from_settings(NAVIGATION).reach
    capacity = read_header_constant(navigation_export, f"MAX_{list_name}")
    inputs = find_typical_inputs(navigation_export)
    inputs = inputs | {"nearby_offsets": np.zeros((0, 3)), "obstacles": np.zeros((0, 3))}
    backward = -inputs["velocity"] / np.linalg.norm(inputs["velocity"])

    def create_overflow_inputs(range_fraction):
        """Return a full list, preceded by a farther entry at `range_fraction` of the guard's range."""
        points = np.outer([range_fraction, *np.linspace(0.9, 0.8, capacity)], guard_range * backward)
        overflow_inputs = inputs | {input_name: points}
        return overflow_inputs | {"nearby_velocities": np.zeros_like(overflow_inputs["nearby_offsets"])}

    for range_fraction, expected_status in (100, OK), (1.05, LEFT_OUT):
        outputs = c_step(create_overflow_inputs(range_fraction))
        assert c_step.status == expected_status
        assert_outputs_close(outputs, onnx_step(create_overflow_inputs(100)))
        assert not np.allclose(outputs[0], compute_braking_action(navigation_export, inputs), atol=0.1)
    outputs = c_step(create_overflow_inputs(0.99))
    assert c_step.status == CROWDED
    assert_outputs_close(outputs, onnx_step(create_overflow_inputs(0.99)))


def add_bodies_beyond_capacity(export, inputs):
    """Return `inputs` with 40 receding bodies and then 5 approaching bodies.

    All have the same offset, so that the controller's input does not depend on the capacity.
    """
    guard = Guard.from_settings(export.policy.scenario)
    target_velocity = inputs["velocity"] + guard.braking_time * export.load_step("onnx")(inputs)[0]
    direction = target_velocity / np.linalg.norm(target_velocity)
    distance = 0.8 * guard.reach
    closing_speed = (distance - 1.03 * guard.safe_distance) / guard.horizon
    return inputs | {
        "nearby_offsets": np.tile(distance * direction, (45, 1)),
        "nearby_velocities": np.outer(np.repeat([closing_speed, -closing_speed], [40, 5]), direction),
    }


@requires_gcc
def test_c_guard_matches_onnx_for_bodies_beyond_capacity(export):
    c_step, onnx_step = export.load_step("c"), export.load_step("onnx")
    inputs = add_bodies_beyond_capacity(export, find_typical_inputs(export))
    expected = onnx_step(inputs)
    truncated_inputs = inputs | {name: inputs[name][:40] for name in BODY_INPUTS}
    assert np.abs(onnx_step(truncated_inputs)[0] - expected[0]).max() > 0.1
    assert_outputs_close(c_step(inputs), expected)
    assert c_step.status == CROWDED

    inputs["nearby_velocities"][-1, 0] = np.nan
    assert_outputs_close(c_step(inputs), onnx_step(inputs))
    assert c_step.status == FAULT


@requires_gcc
def test_c_step_reaches_goal_behind_wall_with_more_cells_than_capacity(navigation_export):
    c_step = navigation_export.load_step("c")
    axes = [np.arange(0, 0.05, 0.025), np.arange(-0.2, 0.2, 0.025), np.arange(-0.5, 0.5, 0.025)]
    cell_centres = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    position, velocity, goal = np.array([-0.4, 0.03, 0]), np.zeros(3), np.array([0.5, 0.03, 0])
    empty_inputs = clear_lists(find_typical_inputs(navigation_export))
    memory = np.zeros(c_step.memory_size)
    statuses = set()
    for _ in range(300):
        obstacles = np.clip(position, cell_centres - 0.0125, cell_centres + 0.0125) - position
        assert np.linalg.norm(obstacles, axis=1).min() >= NAVIGATION.safe_distance / 2
        inputs = {"velocity": velocity, "goal": goal - position, "memory": memory, "obstacles": obstacles}
        action, memory, _ = c_step(empty_inputs | inputs)
        statuses.add(c_step.status)
        position = position + NAVIGATION.sample_time * (velocity + NAVIGATION.sample_time / 2 * action)
        velocity = velocity + NAVIGATION.sample_time * action
    assert CROWDED in statuses
    assert np.linalg.norm(goal - position) < NAVIGATION.arrival_distance


@requires_gcc
def test_c_step_selects_nearest_neighbours_from_unsorted_list(navigation_export):
    c_step, onnx_step = navigation_export.load_step("c"), navigation_export.load_step("onnx")
    inputs = find_typical_inputs(navigation_export)
    neighbours = {name: np.repeat(inputs[name][:1], 30, 0) for name in NEIGHBOUR_INPUTS}
    neighbours["offsets"] = np.random.default_rng(0).uniform(-0.25, 0.25, (30, 3))
    capacity = read_header_constant(navigation_export, "MAX_NEIGHBOURS")
    nearest = np.linalg.norm(neighbours["offsets"], axis=1).argsort()[:capacity]
    expected = onnx_step(inputs | {name: rows[nearest] for name, rows in neighbours.items()})
    assert_outputs_close(c_step(inputs | neighbours), expected)
    assert c_step.status == LEFT_OUT


@requires_gcc
def test_c_library_exports_one_symbol_and_uses_no_heap(navigation_export):
    library_path = navigation_export.load_step("c").path.with_suffix(".so")
    symbols = subprocess.check_output(["nm", "--extern-only", library_path], text=True)
    assert re.findall(r" [TRDB] ([a-z]\w*)", symbols) == ["agent_step"]
    assert "alloc" not in symbols


@requires_gcc
def test_c_source_rejects_fast_math(navigation_export):
    command = ["gcc", "-ffast-math", "-E", navigation_export.directory / "agent.c"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode
    assert "-fno-fast-math" in result.stderr


@skip_unless_installed(microcontroller.has_toolchain(), "the ARM compiler or QEMU")
def test_navigator_fits_cortex_m4_and_matches_onnx(navigation_export):
    source_path = navigation_export.directory / "agent.c"
    inputs = microcontroller.create_worst_case_inputs(source_path.with_suffix(".h"))
    footprint = microcontroller.emulate_step(source_path, inputs)
    onnx_step = navigation_export.load_step("onnx")
    expected_action, _, _ = onnx_step(inputs | {"memory": np.zeros(onnx_step.memory_size)})
    np.testing.assert_allclose(footprint.action, expected_action, atol=1e-4)
    assert footprint.status == OK
    assert footprint.flash <= 128_000
    assert footprint.ram <= 32_000
    assert navigation_export.policy.parameter_count < footprint.instructions < 1_000_000


@skip_unless_installed(microcontroller.has_toolchain(), "the ARM compiler or QEMU")
def test_navigator_packet_has_no_padding_and_fits_crazyflie_radio(navigation_export):
    program = '#include "agent.h"\n_Static_assert(sizeof(agent_packet) == AGENT_PACKET_BYTES, "");'
    command = [microcontroller.COMPILER, "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=program, text=True, cwd=navigation_export.directory, check=True)
    assert read_header_constant(navigation_export, "PACKET_BYTES") <= 60


@skip_unless_installed(OLD_RUNTIME_PYTHON.exists(), "the oldest supported onnxruntime")
def test_oldest_onnxruntime_matches_current_version(export):
    onnx_step = export.load_step("onnx")
    cases = [inputs for _, _, inputs, _ in replay_onnx_episode(export)[::7]]
    cases += [
        replace_first_element(find_typical_inputs(export), name, np.nan) for name in onnx_step.input_names
    ]
    cases.append(clear_lists(cases[0]))
    paths = [f"case{index}.npz" for index in range(len(cases))]
    for path, inputs in zip(paths, cases, strict=True):
        np.savez(path, **{name: np.asarray(inputs[name], "f4") for name in onnx_step.input_names})
    program = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
results = [[part.tolist() for part in session.run(None, dict(numpy.load(path)))] for path in sys.argv[2:]]
print(json.dumps([onnxruntime.__version__, results]))
"""
    output = subprocess.check_output([OLD_RUNTIME_PYTHON, "-I", "-c", program, onnx_step.path, *paths])
    version, results = json.loads(output)
    assert version.startswith(("1.14.", "1.15."))  # the oldest version with a wheel for that interpreter
    for inputs, outputs in zip(cases, results, strict=True):
        assert_outputs_close(outputs, onnx_step(inputs))


def test_metadata_records_settings_guarantee_and_metrics(export):
    scenario = export.policy.scenario
    metadata = export.load_step("onnx").metadata
    metrics = fw.evaluate(export.policy, episodes=4).figures()
    guard = Guard.from_settings(scenario)
    for name in "sample_time", "max_acceleration", "safe_distance", "dimensions":
        assert float(metadata[name]) == getattr(scenario, name)
    assert float(metadata["top_speed"]) == guard.top_speed
    assert guard.reach <= float(metadata["sensing_range"]) <= scenario.sensing_range + 1e-9
    assert float(metadata["cost"]) == pytest.approx(metrics["cost"])
    assert float(metadata["safe_fraction"]) == metrics["safe_fraction"]
    assert f"{scenario.safe_distance:g} m apart" in metadata["promise"]
    assert json.loads(metadata["settings"]) == scenario.to_spec()
    assert "promise: the guard keeps" in (export.directory / "agent.h").read_text()


def test_exported_files_contain_no_local_paths(export):
    for file_name in "agent.onnx", "agent.c":
        assert str(REPOSITORY_ROOT).encode() not in (export.directory / file_name).read_bytes()


def test_udp_example_converges_despite_late_starts_restart_and_dropout(collision_export):
    model_path = collision_export.directory / "agent.onnx"
    command = [sys.executable, REPOSITORY_ROOT / "examples/udp_swarm.py", model_path]
    output = subprocess.check_output(command, text=True, timeout=300)
    initial_spread, final_spread = map(float, re.findall(r"([\d.]+) m/s apart", output))
    assert "agent 1 restarts" in output
    assert "5 agents finish" in output
    assert final_spread < initial_spread / 10
