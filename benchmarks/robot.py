"""The Cortex-M4, Crazyflow and IR-SIM tables of `docs/robot.md`."""

import argparse
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks import DOCS_DIRECTORY, ROOT_DIRECTORY
from benchmarks.markdown import Row, Rows, format_table, replace_table
from benchmarks.microcontroller import (
    OVERFLOW_OBSTACLE_COUNT,
    create_overflow_inputs,
    create_worst_case_inputs,
    emulate_step,
    read_header_constant,
)
from flockwise.cli.main import run

CLOCK_FREQUENCY = 168e6  # Hz
CYCLES_PER_INSTRUCTION = 2  # assumed: QEMU models neither wait states nor the 14 cycles of a division
CHECKPOINT = "checkpoint=pretrained:navigation"
SAMPLE_MAP = "scenario=room scenario.layout=datasets/room_starts.csv scenario.goals=datasets/room_goals.csv"
GUARD_MARGIN = "scenario.guard_margin=0.15"
WHEELED_ROBOT = "scenario=office scenario.rays=64 scenario.observation_noise=0.025 max_obstacles=64"
EXPORT_OVERRIDES = {
    "3-D": "scenario.dimensions=3",
    "the room": f"{SAMPLE_MAP} {GUARD_MARGIN}",
    "2-D, 32 rays": "scenario.rays=32",
    "the office, 64 rays": WHEELED_ROBOT,
}
OFFICE_MAP = ROOT_DIRECTORY / "src/flockwise/samples/office.yaml"
CAPACITY_CONSTANTS = ("MAX_NEIGHBOURS", "MAX_BODIES", "MAX_OBSTACLES")


def measure_cortex_m4(directory: Path) -> Rows:
    """Export each of `EXPORT_OVERRIDES` to C in `directory`, and return its footprint on a Cortex-M4."""
    source = directory / "agent.c"
    rows = []
    for label, overrides in EXPORT_OVERRIDES.items():
        _run_flockwise(f"export {CHECKPOINT} {overrides}", source)
        rows.append({"`pretrained:navigation`": label, **_measure_footprint(source)})
    return rows


def measure_crazyflow(directory: Path, interpreter: str) -> Rows:
    """Export to `directory`, run the Crazyflow example with `interpreter`, and return its summary."""
    model_path = directory / "agent.onnx"
    trajectory_path = directory / "room.npz"
    _run_flockwise(f"export {CHECKPOINT} {SAMPLE_MAP} {GUARD_MARGIN}", model_path)
    _run_flockwise(f"simulate {CHECKPOINT} {SAMPLE_MAP} scenario.steps=1", trajectory_path)
    return _run_example(
        [interpreter, ROOT_DIRECTORY / "examples/crazyflow/fly.py", model_path, trajectory_path]
    )


def measure_irsim(directory: Path, interpreter: str) -> Rows:
    """Export to `directory`, run the IR-SIM example with `interpreter`, and return its summary."""
    source = directory / "agent.c"
    _run_flockwise(f"export {CHECKPOINT} {WHEELED_ROBOT}", source)
    return _run_example([interpreter, ROOT_DIRECTORY / "examples/irsim/drive.py", source, OFFICE_MAP])


def _run_example(command: list[str | Path]) -> Rows:
    """Run `command`, and return the lines `figure: value` that it prints."""
    # A non-zero status may mean only a missed target, which the table must report too.
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    entries = [line.rpartition(": ") for line in process.stdout.splitlines()]
    start = next((index for index, (name, _, _) in enumerate(entries) if name in ("flights", "runs")), None)
    if start is None:
        raise RuntimeError(f"{command[1]} printed no summary, and exited with status {process.returncode}")
    return [{"figure": name, "measured": value} for name, _, value in entries[start:]]


def _run_flockwise(arguments: str, output_path: Path) -> None:
    with chdir(ROOT_DIRECTORY):  # the paths in SAMPLE_MAP are relative to it
        run([*arguments.split(), f"out={output_path}"])


def _measure_footprint(source: Path) -> Row:
    header = source.with_suffix(".h")
    footprint = emulate_step(source, create_worst_case_inputs(header))
    overflow = emulate_step(source, create_overflow_inputs(header))
    capacities = [read_header_constant(header, name) for name in CAPACITY_CONSTANTS]
    seconds = CYCLES_PER_INSTRUCTION * footprint.instructions / CLOCK_FREQUENCY
    return {
        "neighbours, bodies, obstacles": ", ".join(f"{capacity:g}" for capacity in capacities),
        "flash (kB)": f"{footprint.flash / 1e3:.1f}",
        "RAM (kB)": f"{max(footprint.ram, overflow.ram) / 1e3:.1f}",
        "packet (bytes)": f"{read_header_constant(header, 'PACKET_BYTES'):g}",
        "instructions a step": f"{footprint.instructions:,}",
        "ms at 168 MHz": f"{1e3 * seconds:.1f}",
        "of its sample time": f"{seconds / read_header_constant(header, 'SAMPLE_TIME'):.0%}",
        f"instructions with {OVERFLOW_OBSTACLE_COUNT} obstacles in reach": f"{overflow.instructions:,}",
    }


def main() -> None:
    """Measure and rewrite the table that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cortex_m4", "crazyflow", "irsim"])
    parser.add_argument("--python", help="the example's interpreter (default: build/PART/bin/python)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.part == "cortex_m4":
            rows = measure_cortex_m4(Path(directory))
        else:
            measure_example = measure_irsim if arguments.part == "irsim" else measure_crazyflow
            rows = measure_example(Path(directory), arguments.python or f"build/{arguments.part}/bin/python")
    print(format_table(rows))
    replace_table(DOCS_DIRECTORY / "robot.md", arguments.part, rows)


if __name__ == "__main__":
    main()
