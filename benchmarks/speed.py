"""`make bench`: measure speed and memory, and write the tables and the scaling plot to `outputs/bench/`."""

import argparse
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks import DOCS_DIRECTORY, ROOT_DIRECTORY
from benchmarks.markdown import Rows, format_table, replace_table
from benchmarks.processes import call_in_subprocess
from benchmarks.throughput import SCALING_PLOT

# The parts whose function takes the value of --device.
DEVICE_PARTS = {
    "scaling": "benchmarks.throughput:measure_scaling",
    "loops": "benchmarks.throughput:measure_controllers",
    "conditions": "benchmarks.throughput:measure_conditions",
    "training": "benchmarks.throughput:measure_training",
    "search": "benchmarks.throughput:measure_search",
}
# A part is imported only when it runs, since some need packages that a GPU machine lacks.
PARTS = DEVICE_PARTS | {
    "peers": "benchmarks.peers:compare_with_peers",
    "release": "benchmarks.release:compare_with_release",
    "gpu": "benchmarks.gpu:measure_gpu_throughput",
    "gpu_seeds": "benchmarks.gpu_repeatability:measure_repeatability",
    "tricks": "benchmarks.tricks:measure_optimizations",
    "robot": "benchmarks.onnx_latency:measure_step_latency",
    "long_episodes": "benchmarks.commands:measure_long_episodes",
    "start_up": "benchmarks.commands:measure_start_up",
    "whole_commands": "benchmarks.commands:measure_full_commands",
    "features": "benchmarks.features:measure_feature_commands",
    "mlflow_overhead": "benchmarks.mlflow_overhead:measure_mlflow_overhead",
}
DEFAULT_PARTS = ("peers", "scaling", "robot")
DOCS_PAGES = {"peers": "speed.md", "long_episodes": "speed.md", "robot": "robot.md"}


def parse_arguments() -> argparse.Namespace:
    """Return the command-line arguments."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="part",
        choices=PARTS,
        help=f"any of {', '.join(PARTS)} (default: {' '.join(DEFAULT_PARTS)})",
    )
    parser.add_argument("--device", default="cpu", help=f"the device for {', '.join(DEVICE_PARTS)}")
    parser.add_argument("--docs", action="store_true", help="also rewrite the tables and the plot in docs/")
    return parser.parse_args()


def configure_environment() -> None:
    """Make the checkout importable from any working directory, and log runs to a temporary store."""
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    directories = [ROOT_DIRECTORY, *(Path(entry).absolute() for entry in entries)]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, directories))


def run_part(part: str, device: str, output_directory: Path) -> Rows:
    """Run `part` in a new process, write its table and plot to `output_directory`, and return the rows."""
    rows = call_in_subprocess(PARTS[part], *([device] if part in DEVICE_PARTS else []))
    (output_directory / f"{part}.md").write_text(format_table(rows), encoding="utf-8")
    if part == "scaling":
        shutil.copy(SCALING_PLOT, output_directory)
    return rows


def update_docs(part: str, rows: Rows) -> None:
    """Write the table or plot of `part` to the docs, if they show it."""
    if part == "scaling":
        shutil.copy(SCALING_PLOT, DOCS_DIRECTORY / "images")
    elif part in DOCS_PAGES:
        replace_table(DOCS_DIRECTORY / DOCS_PAGES[part], part, rows)


def main() -> None:
    """Run the parts that the command line names, in a temporary working directory."""
    arguments = parse_arguments()
    configure_environment()
    output_directory = Path("outputs/bench").absolute()
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        for part in arguments.parts or DEFAULT_PARTS:
            rows = run_part(part, arguments.device, output_directory)
            print(f"{part}\n{format_table(rows)}", flush=True)
            if arguments.docs:
                update_docs(part, rows)


if __name__ == "__main__":
    main()
