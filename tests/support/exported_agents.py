"""Runners for exported ONNX and C steps, and replays of simulated episodes as their inputs."""

import ctypes
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry

import flockwise as fw
from benchmarks.microcontroller import read_sensor_names
from flockwise.deploy import export as export_module
from flockwise.world.sensors import get_obstacle_points
from tests.support.rollouts import build_reference_network

# Otherwise each export spends most of a second on building the same table of operators.
ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))

STRICT_GCC_COMMAND = "gcc -std=c99 -pedantic-errors -Wall -Wextra -Werror -shared -fPIC"
# The documented status values, independent of `flockwise.deploy.memory.Status`.
OK, LEFT_OUT, CROWDED, FAULT, CANNOT_BRAKE = range(5)


def skip_unless_installed(is_installed, tool_name):
    """Return a mark that skips a test if the tool is missing, unless `FLOCKWISE_ALL_TOOLS` requires it."""
    should_skip = not is_installed and not os.environ.get("FLOCKWISE_ALL_TOOLS")
    return pytest.mark.skipif(should_skip, reason=f"{tool_name} is not installed")


requires_gcc = skip_unless_installed(shutil.which("gcc"), "gcc")


def open_session(path):
    """Return a single-threaded onnxruntime session for the file at `path`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def get_memory_size(session):
    """Return the length of the `memory` input of `session`."""
    return next(tensor.shape[0] for tensor in session.get_inputs() if tensor.name == "memory")


def export_unguarded(policy, path="agent.onnx"):
    """Export `policy` to `path` without the guard or an evaluation, and return a session for it."""
    fw.export(policy, path, guard=False, episodes=0)
    return open_session(path)


class OnnxStep:
    """An exported ONNX file as a function from named inputs to the action, next memory and message."""

    def __init__(self, path):
        self.path = path
        self.session = open_session(path)
        self.input_names = [tensor.name for tensor in self.session.get_inputs()]
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.memory_size = int(self.metadata["memory_size"])
        self.status = None

    def __call__(self, inputs):
        arrays = {name: np.asarray(inputs[name], "f4") for name in self.input_names}
        action, memory, message = self.session.run(None, arrays)
        self.status = memory[-1]
        return action, memory, message


class CStep:
    """A compiled C step with the interface of `OnnxStep`. The agent must have a guard and messages."""

    def __init__(self, path, metadata):
        self.path = path
        self.memory_size = metadata["memory_size"]
        self.output_sizes = [metadata["dimensions"], metadata["message_size"]]
        self.sensor_names = read_sensor_names(path.with_suffix(".h"))
        self.is_navigation = metadata["scenario"] == "navigation"
        library_path = path.with_suffix(".so")
        subprocess.run([*STRICT_GCC_COMMAND.split(), path, "-lm", "-o", library_path], check=True)
        self.function = ctypes.CDLL(str(library_path)).agent_step
        self.status = None

    def __call__(self, inputs):
        beacon_names = ["offsets", "relative_velocities"] if self.is_navigation else ["offsets"]
        neighbours = pack_structs(inputs, *beacon_names, "degrees", "messages", "ages", "received")
        neighbours.view("<u4")[:, -1] = inputs["received"]  # a C bool and its padding
        lists = [neighbours, pack_structs(inputs, "nearby_offsets", "nearby_velocities")]
        if self.is_navigation:
            lists.append(pack_structs(inputs, "obstacles"))
        sensors = np.concatenate([inputs[name] for name in self.sensor_names], dtype="f4")
        sensors = np.pad(sensors, (0, len(sensors) % 2))  # the pointers that follow are aligned
        pointers_and_counts = np.array([(rows.ctypes.data, len(rows)) for rows in lists], np.uintp)
        memory = np.array(inputs["memory"], "f4")
        outputs = np.full(sum(self.output_sizes), np.nan, "f4")
        input_struct = sensors.tobytes() + pointers_and_counts.tobytes()
        self.status = self.function(memory.ctypes, input_struct, outputs.ctypes)
        action, message = np.split(outputs, self.output_sizes[:1])
        return action, memory, message


def pack_structs(inputs, *names):
    """Return the `inputs` called `names` as the columns of a float32 array: one C struct per row."""
    return np.ascontiguousarray(np.column_stack([inputs[name] for name in names]), "f4")


class GuardedExport:
    """A pretrained policy exported with its guard to ONNX and to C. Both share one trace, for speed."""

    def __init__(self, name, scenario, directory, **capacities):
        self.policy = fw.load_policy(f"pretrained:{name}", scenario.replace(guard=True))
        self.directory = Path(directory)
        self._steps = {}
        graphs = []
        trace_robot = export_module.trace_robot

        def trace_once(robot):
            if not graphs:
                graphs.append(trace_robot(robot))
            return graphs[0]

        with mock.patch.object(export_module, "trace_robot", trace_once):
            self.datasheet = fw.export(self.policy, self.directory / "agent.onnx", episodes=4)
            fw.export(self.policy, self.directory / "agent.c", episodes=1, **capacities)

    def load_step(self, suffix):
        """Return the `OnnxStep` for `suffix="onnx"`, or the `CStep` for `suffix="c"`."""
        if suffix not in self._steps:
            path = self.directory / f"agent.{suffix}"
            self._steps[suffix] = OnnxStep(path) if suffix == "onnx" else CStep(path, self.datasheet.metadata)
        return self._steps[suffix]


def replay_episode(policy, exported_step):
    """Run `exported_step` for each agent on the sensor readings of one simulated episode of `policy`.

    Each agent's memory and messages come from `exported_step`. Bodies are passed regardless of their range.

    Yields:
        The simulator's step, the agent's index, its inputs and its outputs.
    """
    scenario = policy.scenario
    memories = np.zeros((scenario.agents, exported_step.memory_size))
    sent_messages = {}
    lost_message = np.full(policy.message_size, np.nan)
    with torch.no_grad():
        steps = list(fw.rollout(policy, scenario.sample(1)))
    for step_index, step in enumerate(steps):
        state = step.state
        positions = state.positions[0].numpy()
        velocities = state.velocities[0].numpy()
        readings = vars(step.observation)
        inbox = step.network.build_inbox(policy.message_size)
        points = get_obstacle_points(state)
        memories[state.lifecycle.is_starting(step_index)[0].numpy()] = 0
        for agent in np.flatnonzero(state.alive[0]):
            link_mask = (inbox.receivers == agent).numpy()
            senders = state.graph.senders.numpy()[link_mask]
            received, ages = (column[link_mask, 0].numpy() for column in (inbox.received, inbox.ages))
            messages = [
                sent_messages[sender, step_index - int(age)] if is_received else lost_message
                for sender, age, is_received in zip(senders, ages, received, strict=True)
            ]
            is_other_agent = np.arange(scenario.agents) != agent
            inputs = {
                **{name: readings[name][agent].numpy() for name in scenario.observation_sizes},
                "memory": memories[agent].copy(),
                "offsets": positions[senders] - positions[agent],
                "relative_velocities": velocities[senders] - velocities[agent],
                "degrees": inbox.sender_degrees[link_mask, 0].numpy(),
                "messages": np.reshape(messages, (len(senders), policy.message_size)),
                "received": received,
                "ages": ages,
                "nearby_offsets": positions[is_other_agent] - positions[agent],
                "nearby_velocities": velocities[is_other_agent] - velocities[agent],
                "obstacles": points.offsets[points.receivers == agent].numpy(),
            }
            if state.headings is not None:
                inputs["heading"] = state.headings[0, agent, None].numpy()
            outputs = exported_step(inputs)
            _, memories[agent], sent_messages[agent, step_index] = outputs
            yield step, agent, inputs, outputs


def assert_session_matches_simulator(policy, session):
    """Assert that separate agents, each running `session`, reproduce the actions of one episode of `policy`.

    Their links and message deliveries come from the NumPy reference. Return the set of degrees that occurred.
    """
    scenario = policy.scenario
    with torch.no_grad():
        steps = list(fw.rollout(policy, scenario.sample(1)))
    radio = build_reference_network(scenario, steps)
    input_names = [tensor.name for tensor in session.get_inputs()]
    memories = {}
    sent_messages = {}
    lost_message = np.full(policy.message_size, np.nan)
    observed_degrees = set()
    for step_index, step in enumerate(steps):
        positions = step.state.positions[0].numpy()
        velocities = step.state.velocities[0].numpy()
        alive = np.flatnonzero(radio.faults.is_alive(step_index))
        actions = np.zeros_like(velocities)
        for agent in alive:
            if radio.faults.is_first_step(agent, step_index):
                memories[agent] = np.zeros(get_memory_size(session))
            senders = radio.get_neighbours(agent, step_index)
            send_steps = dict(radio.get_arrivals(agent, step_index))
            messages = [
                sent_messages[sender, send_steps[sender]] if sender in send_steps else lost_message
                for sender in senders
            ]
            inputs = {
                "velocity": velocities[agent],
                "memory": memories[agent],
                "offsets": positions[senders] - positions[agent],
                "relative_velocities": velocities[senders] - velocities[agent],
                "degrees": [radio.get_received_degree(agent, sender, step_index) for sender in senders],
                "received": [sender in send_steps for sender in senders],
                "messages": np.reshape(messages, (len(senders), policy.message_size)),
                "ages": [step_index - send_steps.get(sender, np.nan) for sender in senders],
            }
            if step.state.references is not None:
                inputs["reference"] = step.state.references[0, agent].numpy()
            outputs = session.run(None, {name: np.asarray(inputs[name], "f4") for name in input_names})
            actions[agent], memories[agent], sent_messages[agent, step_index] = outputs
            observed_degrees.add(len(senders))
        expected = step.actions[0].numpy()
        np.testing.assert_allclose(actions[alive], expected[alive], atol=1e-4, rtol=0, err_msg=repr(scenario))
    return observed_degrees
