"""Cross-compiles an exported navigator for a Cortex-M4, and counts its instructions in QEMU."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flockwise.scenarios.navigation import ROUTE_POINT_COUNT

FIRMWARE_DIRECTORY = Path(__file__).with_name("firmware")
COMPILER = "arm-none-eabi-gcc"
EMULATOR = "qemu-system-arm"
COMPILER_FLAGS = (
    "-std=c99 -O2 -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 "
    "-nostartfiles --specs=nano.specs -Wl,--gc-sections"
)
# The board has the Crazyflie's processor. With -icount, its timers advance with the instruction count.
EMULATOR_FLAGS = "-M netduinoplus2 -icount shift=0 -semihosting -display none -serial none -monitor none"
TIMEOUT_SECONDS = 120
OVERFLOW_OBSTACLE_COUNT = 64

Inputs = dict[str, np.ndarray]
"""The inputs of one step, by their names in the ONNX export."""


class Footprint(NamedTuple):
    """The resource use and outputs of a program that runs one step, including the linked C library."""

    flash: int
    """The flash usage, in bytes."""
    ram: int
    """The RAM usage, in bytes, including the stack."""
    instructions: int
    status: int
    action: np.ndarray
    """The first output: the acceleration, or `cmd_vel`."""


def has_toolchain() -> bool:
    """Return whether `COMPILER` and `EMULATOR` are on the path."""
    return bool(shutil.which(COMPILER) and shutil.which(EMULATOR))


def read_header_constant(header: Path, name: str) -> float:
    """Return the value of the macro `AGENT_<name>` in `header`."""
    return float(re.findall(rf"#define AGENT_{name} (\S+?)f?\n", header.read_text())[0])


def read_sensor_names(header: Path) -> list[str]:
    """Return the names of the float arrays in the struct `agent_inputs` of `header`, in order."""
    fields = header.read_text().partition("} agent_inputs;")[0].rpartition("{")[2]
    return re.findall(r"float (\w+)\[", fields)


def create_worst_case_inputs(header: Path) -> Inputs:
    """Return the slowest inputs within the capacities in `header`: full lists, sorted farthest first."""
    rng = np.random.default_rng(0)
    dimensions = int(read_header_constant(header, "DIMENSIONS"))
    safe_distance = read_header_constant(header, "SAFE_DISTANCE")
    speed = read_header_constant(header, "TOP_SPEED") / 4

    def sample_offsets(capacity_name: str, range_name: str) -> np.ndarray:
        count = int(read_header_constant(header, capacity_name))
        directions = rng.normal(size=(count, dimensions))
        distances = np.linspace(0.99 * read_header_constant(header, range_name), 2 * safe_distance, count)
        return directions * (distances / np.linalg.norm(directions, axis=1))[:, None]

    neighbor_offsets = sample_offsets("MAX_NEIGHBOURS", "SENSING_RANGE")
    body_offsets = sample_offsets("MAX_BODIES", "SENSING_RANGE")
    neighbor_count = len(neighbor_offsets)
    inputs = {
        "velocity": rng.uniform(-speed, speed, dimensions),
        "goal": np.full(dimensions, 10 * safe_distance),
        "route": safe_distance * np.arange(1, ROUTE_POINT_COUNT + 1).repeat(dimensions),
        "heading": np.ones(1),
        "offsets": neighbor_offsets,
        "relative_velocities": rng.uniform(-speed, speed, neighbor_offsets.shape),
        "degrees": np.ones(neighbor_count),
        "messages": rng.random((neighbor_count, int(read_header_constant(header, "MESSAGE_SIZE")))),
        "ages": np.ones(neighbor_count),
        "received": np.ones(neighbor_count),
        "nearby_offsets": body_offsets,
        "nearby_velocities": rng.uniform(-speed, speed, body_offsets.shape),
        "obstacles": sample_offsets("MAX_OBSTACLES", "OBSTACLE_RANGE"),
    }
    return {name: values.astype("f4") for name, values in inputs.items()}


def create_overflow_inputs(header: Path) -> Inputs:
    """Return the worst-case inputs with `OVERFLOW_OBSTACLE_COUNT` obstacles within the guard's range."""
    shape = OVERFLOW_OBSTACLE_COUNT, int(read_header_constant(header, "DIMENSIONS"))
    directions = np.random.default_rng(0).normal(size=shape)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    distance = 0.9 * read_header_constant(header, "SAFE_DISTANCE")
    return create_worst_case_inputs(header) | {"obstacles": (distance * directions).astype("f4")}


def emulate_step(source: Path, inputs: Inputs) -> Footprint:
    """Build firmware in the directory of `source`, an exported agent.c, and run one step on `inputs`."""
    firmware = _build_firmware(source, inputs)
    text_size, data_size, bss_size = map(
        int, _run_command("arm-none-eabi-size", firmware).splitlines()[1].split()[:3]
    )
    output = _run_command(EMULATOR, *EMULATOR_FLAGS.split(), "-kernel", firmware)
    calibration_instructions, calibration_ticks, step_ticks, stack_size, status, *action_bits = (
        int(line, 16) for line in output.split()
    )
    return Footprint(
        flash=text_size + data_size,
        ram=data_size + bss_size + stack_size,
        instructions=round(step_ticks * calibration_instructions / calibration_ticks),
        status=status,
        action=np.array(action_bits, "u4").view("f4"),
    )


def _build_firmware(source: Path, inputs: Inputs) -> Path:
    inputs_source = source.with_name("step_inputs.c")
    inputs_source.write_text(_generate_inputs_source(inputs, read_sensor_names(source.with_suffix(".h"))))
    firmware = source.with_suffix(".elf")
    sources = [FIRMWARE_DIRECTORY / "main.c", inputs_source, source]
    linker_flags = ["-T", FIRMWARE_DIRECTORY / "stm32f405.ld", "-lm", "-o", firmware]
    _run_command(COMPILER, *COMPILER_FLAGS.split(), "-I", source.parent, *sources, *linker_flags)
    return firmware


def _format_initializer(values: object) -> str:
    """Return a number, or nested sequences of numbers, as a C initializer."""
    if np.iterable(values):
        return "{" + ", ".join(map(_format_initializer, values)) + "}"
    return repr(float(values))


def _generate_inputs_source(inputs: Inputs, sensor_names: list[str]) -> str:
    """Return C source that defines `inputs` as the constant `step_inputs`."""

    def format_structs(*names: str) -> str:
        return _format_initializer(list(zip(*(inputs[name] for name in names), strict=True)))

    neighbors = format_structs("offsets", "relative_velocities", "degrees", "messages", "ages", "received")
    return f"""#include "agent.h"
static const agent_neighbour neighbours[] = {neighbors};
static const agent_body bodies[] = {format_structs("nearby_offsets", "nearby_velocities")};
static const agent_obstacle obstacles[] = {format_structs("obstacles")};
const agent_inputs step_inputs = {{
    {", ".join(_format_initializer(inputs[name]) for name in sensor_names)},
    neighbours, {len(inputs["offsets"])},
    bodies, {len(inputs["nearby_offsets"])},
    obstacles, {len(inputs["obstacles"])},
}};
"""


def _run_command(*command: object) -> str:
    """Run `command`, and return its stdout followed by its stderr."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if process.returncode:
        raise RuntimeError(f"{command[0]} exited with status {process.returncode}: {process.stderr}")
    return process.stdout + process.stderr
