"""One agent's step as a standalone module, with the simulator's own controller, guard and limits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flockwise.controllers.agent import Agent
from flockwise.deploy.interface import Inputs, InputSchema, is_age_dependent
from flockwise.deploy.memory import Memory, MemoryLayout, Status
from flockwise.deploy.neighborhood import NO_MESSAGE, RobotDetections, RobotInbox
from flockwise.deploy.rows import (
    OUT_OF_RANGE_OFFSET,
    append_padding_row,
    are_all_valid,
    is_in_range,
    is_valid,
)
from flockwise.world.dynamics import Kinematics
from flockwise.world.guard import Guard
from flockwise.world.hit_memory import SECTOR_COUNT
from flockwise.world.motion import squared_norm
from flockwise.world.sensors import find_nearest_ball_points
from flockwise.world.state import Observation

MESSAGE_TIMEOUT_SECONDS = 1.0  # in addition to the scenario's latency; an older message is treated as lost


class Outputs(NamedTuple):
    """The outputs of a step. The last three are inputs of `GuardPass` in C, and are empty if unused."""

    action: Tensor
    """[d]: the result of `Dynamics.compute_output`. The file names it `Dynamics.output_name`."""
    next_memory: Tensor
    message: Tensor
    unfiltered_action: Tensor
    """[d]: the controller's action, clipped to the guard's limits."""
    estimated_odometry: Tensor
    """The readings of the velocity and any heading, with predictions in place of invalid values."""
    recalled_hits: Tensor
    """The guard's stored ray hits, [SECTOR_COUNT, 2], flattened."""


class Robot(nn.Module):
    """One step of `agent`, from named tensors to `Outputs`. It has a guard if `agent.scenario.guard` is set.

    Raises:
        FlockwiseError: If `agent` reads global information, or an observation has a reserved name.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent
        self.scenario = scenario = agent.scenario
        self.dynamics = scenario.world.dynamics
        self.guard = Guard.from_settings(scenario) if scenario.guard else None
        self.max_age = 1 + scenario.max_delay + math.ceil(MESSAGE_TIMEOUT_SECONDS / scenario.sample_time)
        self.schema = InputSchema.from_agent(agent)
        self.output_names = [self.dynamics.output_name, *Outputs._fields[1:]]
        self.schema.check_sensor_names(self.output_names)

        self.hit_memory = None
        if self.guard and "obstacles" in self.schema.row_shapes:
            self.hit_memory = self.guard.create_hit_memory(scenario.obstacle_range)
        hits_size = scenario.dimensions * SECTOR_COUNT if self.hit_memory else 0
        self.odometry_names = ["velocity"] if "velocity" in self.schema.sensor_sizes else []
        if self.dynamics.has_heading:
            self.odometry_names.append("heading")
        odometry_size = sum(self.schema.sensor_sizes[name] for name in self.odometry_names)
        self.memory_layout = MemoryLayout(agent.memory_size, hits_size, odometry_size)
        self.memory_size = sum(self.memory_layout.segment_sizes)

        # An eager step raises the agent's own errors, which the ONNX exporter would wrap in a long report.
        self(self.create_example_inputs())
        if not self._is_ages_input_required():
            self.schema = self.schema.remove_ages()

    @property
    def body_range(self) -> float:
        """The distance in m within which a guarded step needs every body, and beyond which it uses none."""
        assert self.guard
        if not self.scenario.senses_inactive_agents:
            return self.guard.reach
        return max(self.guard.reach, self.scenario.obstacle_range + self.scenario.safe_distance / 2)

    def create_example_inputs(self) -> Inputs:
        """Return zeros for each input of `forward`."""
        return self.schema.create_example_inputs(self.memory_size)

    def forward(self, inputs: Inputs) -> Outputs:
        """Run the controller, the guard and the limits on `inputs`. On an invalid value, brake."""
        # Invalid memory is reset to zeros, which is a reboot.
        memory = self.memory_layout.split_vector(inputs["memory"].where(are_all_valid(inputs["memory"]), 0))
        odometry, can_brake = self._estimate_odometry(inputs, memory)
        kinematics = self.split_odometry(odometry)

        action, memory, message, can_act = self._run_controller(inputs, memory)

        unfiltered_action = estimated_odometry = recalled_hits = action.new_zeros(0)
        if self.guard:
            unfiltered_action = self.guard.limit_actions(action[None], kinematics.velocities)[0]
            estimated_odometry = odometry
            bodies, obstacles, are_rows_valid = self.build_guard_detections(inputs)
            if self.hit_memory:
                hit_offsets, memory = self._update_hit_memory(memory, obstacles[0], kinematics.velocities)
                obstacles.append(RobotDetections.from_rows(hit_offsets, self.scenario.obstacle_range))
                recalled_hits = hit_offsets.flatten()
            controls = self.guard(action[None], kinematics, bodies, *obstacles)
            can_act = can_act & are_rows_valid & are_all_valid(controls)
        else:
            controls = self.dynamics.convert_actions(action[None], kinematics)
        output, next_odometry = self.apply_controls(controls, kinematics, can_act)

        fault_status = torch.where(can_brake, float(Status.FAULT), float(Status.CANNOT_BRAKE))
        memory = memory._replace(status=fault_status.where(~can_act, float(Status.OK)))
        if self.odometry_names:
            memory = memory._replace(odometry=next_odometry, is_odometry_known=can_brake.float())
        return Outputs(
            output, memory.to_vector(), message, unfiltered_action, estimated_odometry, recalled_hits
        )

    def split_odometry(self, odometry: Tensor) -> Kinematics:
        """Return the velocity [1, d] and any heading [1] that `odometry` concatenates."""
        dimensions = self.scenario.dimensions
        headings = odometry[dimensions:] if self.dynamics.has_heading else None
        velocities = self.dynamics.project_velocities(Kinematics(odometry[None, :dimensions], headings))
        return Kinematics(velocities, headings)

    def build_guard_detections(self, inputs: Inputs) -> tuple[RobotDetections, list[RobotDetections], Tensor]:
        """Return the guard's bodies and obstacles, and [1] whether all rows that it may need are valid."""
        assert self.guard
        offsets = append_padding_row(inputs["nearby_offsets"], OUT_OF_RANGE_OFFSET)
        velocities = append_padding_row(inputs["nearby_velocities"], 0)
        bodies = RobotDetections.from_rows(offsets, self.guard.reach, velocities)
        assert bodies.velocities is not None
        if "obstacles" not in inputs:
            return bodies, [], are_all_valid(offsets, bodies.velocities)
        points = append_padding_row(inputs["obstacles"], OUT_OF_RANGE_OFFSET)
        obstacles = RobotDetections.from_rows(points, self.scenario.obstacle_range)
        return bodies, [obstacles], are_all_valid(offsets, bodies.velocities, points)

    def apply_controls(
        self, controls: Tensor, kinematics: Kinematics, can_act: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the output [d] and the next odometry for `controls` [1, d] if `can_act`, or else braking."""
        controls = controls.where(can_act, self.scenario.world.compute_braking(kinematics))
        controls = self.dynamics.limit_controls(controls, kinematics)
        velocities, headings = self.dynamics.integrate_kinematics(controls, kinematics)
        next_odometry = velocities[0] if headings is None else torch.cat([velocities[0], headings])
        return self.dynamics.compute_output(controls, kinematics)[0], next_odometry

    def _estimate_odometry(self, inputs: Inputs, memory: Memory) -> tuple[Tensor, Tensor]:
        """Return the velocity and any heading, with predictions for invalid values, and [1] whether known."""
        if not self.odometry_names:
            return torch.zeros(self.scenario.dimensions), torch.zeros(1, dtype=torch.bool)
        readings = torch.cat([inputs[name] for name in self.odometry_names])
        is_known = are_all_valid(readings) | (memory.is_odometry_known > 0)
        odometry = readings.where(is_valid(readings), memory.odometry)
        # Without the heading, the valid components do not determine the speed or its sign.
        return odometry.where(is_known, 0) if self.dynamics.has_heading else odometry, is_known

    def _run_controller(self, inputs: Inputs, memory: Memory) -> tuple[Tensor, Memory, Tensor, Tensor]:
        """Return the action, the next `memory`, the message, and [1] whether all values were valid."""
        observation, inbox, are_sensors_valid = self._build_controller_inputs(inputs)
        action, next_memory, message = (
            output[0] for output in self.agent(observation, inbox, memory.controller[None])
        )
        can_act = are_sensors_valid & are_all_valid(action, next_memory, message)
        # A sensor fault only skips a step. An invalid output may be caused by the memory, which is reset.
        next_memory = next_memory.where(can_act, memory.controller.where(~are_sensors_valid, 0))
        return action, memory._replace(controller=next_memory), message.where(can_act, NO_MESSAGE), can_act

    def _build_controller_inputs(self, inputs: Inputs) -> tuple[Observation, RobotInbox, Tensor]:
        """Return the observation, the inbox, and [1] whether all sensor readings in `inputs` are valid."""
        scenario = self.scenario
        inbox = RobotInbox.from_inputs(inputs, scenario.beacon, self.max_age)
        are_sensors_valid = are_all_valid(*(inputs[name] for name in self.schema.sensor_sizes))
        readings: dict[str, Any] = {
            name: inputs[name].where(are_sensors_valid, 0)[None] for name in scenario.observation_sizes
        }
        if scenario.senses_obstacles:
            points = append_padding_row(inputs["obstacles"], OUT_OF_RANGE_OFFSET)
            if self.guard and scenario.senses_inactive_agents:
                points = torch.cat([points, self._find_inactive_body_points(inputs["nearby_offsets"], inbox)])
            readings["obstacles"] = RobotDetections.from_rows(points, scenario.obstacle_range)
        return Observation(**readings), inbox, are_sensors_valid

    def _find_inactive_body_points(self, body_offsets: Tensor, inbox: RobotInbox) -> Tensor:
        """Return [bodies, d]: the nearest point of each body that is in radio range but has no beacon.

        The rows of all other bodies are `OUT_OF_RANGE_OFFSET`.
        """
        scenario = self.scenario
        body_radius = scenario.safe_distance / 2
        beacon_offsets = inbox.offsets.where(inbox.row_mask[:, None] > 0, OUT_OF_RANGE_OFFSET)
        has_no_beacon = squared_norm(body_offsets[:, None] - beacon_offsets).amin(1) > body_radius**2
        if scenario.graph == "radius":
            is_in_radio_range = is_in_range(body_offsets, scenario.radius)
        else:
            is_in_radio_range = squared_norm(body_offsets) < squared_norm(beacon_offsets).amin(0)
        points = find_nearest_ball_points(body_offsets.T, body_radius).T
        return points.where(has_no_beacon & is_in_radio_range, OUT_OF_RANGE_OFFSET)

    def _update_hit_memory(
        self, memory: Memory, hits: RobotDetections, velocities: Tensor
    ) -> tuple[Tensor, Memory]:
        """Return the recalled hits [SECTOR_COUNT, 2], and `memory` with the new `hits` stored."""
        assert self.hit_memory
        recalled = self.hit_memory.recall_hits(memory.hits.view(2, SECTOR_COUNT, 1), velocities)
        stored = self.hit_memory.store_hits(recalled, hits, velocities)
        return recalled[..., 0].T, memory._replace(hits=stored.flatten())

    def _is_ages_input_required(self) -> bool:
        """Return whether the step must detect stale messages, or the agent's traced graph uses `ages`."""
        if self.agent.message_size and (self.guard or self.scenario.latency):
            return True
        inputs = self.create_example_inputs()
        observation, inbox, _ = self._build_controller_inputs(inputs)
        memory = self.memory_layout.split_vector(inputs["memory"])
        return is_age_dependent(self.agent, observation, inbox, memory.controller[None])
