"""The guard as a reduction over fixed-size chunks, with which the C step handles lists of any length.

The guard makes `PASS_COUNT` passes over the constraints, and each reduces them by a sum or a maximum. So a
pass can visit them in chunks, in constant memory, and the action equals that of a single call to `Guard`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from flockwise.deploy.interface import Inputs, Shapes
from flockwise.deploy.memory import Status
from flockwise.deploy.robot import Robot
from flockwise.world.guard import PROJECTION_COUNT
from flockwise.world.hit_memory import SECTOR_COUNT

PASS_COUNT = PROJECTION_COUNT + 1
CHUNK_ROW_COUNT = SECTOR_COUNT  # the recalled hits are one chunk


class PassOutputs(NamedTuple):
    """`next_action` is valid after each pass. After the last it is the output, and `next_memory` is valid."""

    next_totals: Tensor
    next_action: Tensor
    next_memory: Tensor


class GuardPass(nn.Module):
    """One chunk of one pass of `robot.guard`."""

    def __init__(self, robot: Robot) -> None:
        super().__init__()
        self.robot = robot
        dimensions = robot.scenario.dimensions
        # The violations, a braking fraction for each control, and the fault flag.
        self.total_sizes = [dimensions + 1, dimensions, 1]

    def create_example_inputs(self) -> Inputs:
        """Return zeros for each input of `forward`."""
        row_shapes = self.robot.schema.row_shapes
        shapes: Shapes = {
            "pass_index": (1,),
            "totals": (sum(self.total_sizes),),
            "action": (self.robot.scenario.dimensions,),
            "odometry": (self.robot.memory_layout.odometry_size,),
            "memory": (self.robot.memory_size,),
        }
        for name, shape in (row_shapes["bodies"] | row_shapes.get("obstacles", {})).items():
            shapes[name] = (CHUNK_ROW_COUNT, *shape)
        return {name: torch.zeros(shape, dtype=torch.float32) for name, shape in shapes.items()}

    def forward(self, inputs: Inputs) -> PassOutputs:
        """Add one chunk to `inputs["totals"]`: zeros for a pass's first chunk, then `next_totals`."""
        robot, guard = self.robot, self.robot.guard
        assert guard
        kinematics = robot.split_odometry(inputs["odometry"])
        action, velocities = inputs["action"][None], kinematics.velocities
        bodies, obstacles, are_rows_valid = robot.build_guard_detections(inputs)
        constraints = guard.build_constraints(velocities, bodies, *obstacles)
        controls = robot.dynamics.convert_actions(action, kinematics)

        violations, fractions, is_faulty = inputs["totals"][:, None].split(self.total_sizes)
        only_hard = inputs["pass_index"].clamp_max(1)
        violations = violations + guard.sum_violations(constraints, action, velocities, only_hard)
        fractions = fractions.maximum(guard.compute_braking_fractions(constraints, controls, kinematics))
        is_faulty = torch.maximum(is_faulty, (~are_rows_valid).float())

        controls = guard.blend_with_braking(controls, kinematics, fractions)
        output, next_odometry = robot.apply_controls(controls, kinematics, can_act=is_faulty[0] == 0)
        projected = guard.project_actions(action, velocities, violations)[0]
        memory = robot.memory_layout.split_vector(inputs["memory"])._replace(
            odometry=next_odometry, status=float(Status.FAULT) * is_faulty[0]
        )
        totals = torch.cat([violations, fractions, is_faulty])[:, 0]
        return PassOutputs(
            totals, projected.where(inputs["pass_index"] < PROJECTION_COUNT, output), memory.to_vector()
        )
