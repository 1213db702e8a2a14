"""Wall time and peak memory of the commands for maps, wheels and assignment, on small and large inputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from benchmarks.commands import time_command
from benchmarks.markdown import Rows

NAVIGATION = "checkpoint=pretrained:navigation"
ASSIGNMENT = "checkpoint=pretrained:assignment"
OFFICE = f"{NAVIGATION} scenario=office"
ONE_EPISODE = "episodes=1 scenario.steps=100"
ONE_UPDATE = "method.epochs=1 method.episode_updates=1 trainer.validation_episodes=2 trainer.test_episodes=2"
# Each command's common arguments, and then those of its small and its large input.
FEATURE_COMMANDS = {
    "a Nav2 map: the office with 20 robots; 200 × 100 m at 5 cm with 1,000": (
        f"evaluate {OFFICE} {ONE_EPISODE}",
        "",
        "scenario.map=hall.yaml scenario.agents=1000",
    ),
    "a CSV map: 20 boxes and 20 agents; 2,000 boxes and 1,000 agents": (
        f"evaluate {NAVIGATION} {ONE_EPISODE}",
        "scenario.map=boxes_20.csv scenario.agents=20",
        "scenario.map=boxes_2000.csv scenario.agents=1000",
    ),
    "a generated maze, lifelong: 32 cells a side and 32 agents; 256 cells and 1,000": (
        f"evaluate {NAVIGATION} {ONE_EPISODE} scenario.building=maze scenario.lifelong=true",
        "",
        "scenario.side=38.4 scenario.agents=1000",
    ),
    "wheels in the open: 32 robots; 10,000": (
        f"evaluate {NAVIGATION} {ONE_EPISODE} scenario.dynamics=unicycle",
        "",
        "scenario.agents=10000 scenario.side=70",
    ),
    "assignment: 100 agents; 10,000": (f"evaluate {ASSIGNMENT} {ONE_EPISODE}", "", "scenario.agents=10000"),
    "a GIF of the office: 100 steps; 1,800": (
        f"simulate {OFFICE} out=office.gif",
        "scenario.steps=100",
        "",
    ),
    "export to C, without evaluation: assignment; wheels with 64 rays": (
        "export episodes=0 out=agent.c",
        ASSIGNMENT,
        f"{OFFICE} scenario.rays=64",
    ),
    "one training batch in generated rooms: 4 episodes; 64": (
        "train init_from=pretrained:navigation scenario.building=rooms scenario.steps=64 "
        f"method.variations=[] trainer.plot_every=0 {ONE_UPDATE}",
        "method.batch_episodes=4",
        "method.batch_episodes=64",
    ),
}
HALL_SHAPE = (2000, 4000)  # pixels
HALL_RESOLUTION = 0.05  # m
HALL_SHELF_COUNT = 600
SHELF_SIDE_RANGE = (10, 120)  # pixels
BOX_COUNTS = (20, 2000)
AREA_PER_BOX = 1.0  # m²
BOX_SIDE_RANGE = (0.1, 0.5)  # m


def measure_feature_commands() -> Rows:
    """Return the time and peak memory of each of `FEATURE_COMMANDS`, run in the working directory."""
    write_input_files()
    rows = []
    for label, (common, *inputs) in FEATURE_COMMANDS.items():
        row = {"input: small; large": label}
        for size, arguments in zip(("small", "large"), inputs, strict=True):
            seconds, peak_mib = time_command(f"{common} {arguments}")
            row[size] = f"{seconds:.0f} s, {peak_mib:,.0f} MiB"
        rows.append(row)
    return rows


def write_input_files() -> None:
    """Write the maps that `FEATURE_COMMANDS` read to the working directory."""
    rng = np.random.default_rng(0)
    _write_hall(Path("hall.yaml"), rng)
    for box_count in BOX_COUNTS:
        centres = rng.uniform(0, np.sqrt(AREA_PER_BOX * box_count), (box_count, 2))
        sides = rng.uniform(*BOX_SIDE_RANGE, (box_count, 2))
        boxes = pd.DataFrame(np.hstack([centres, sides]), columns=["x", "y", "size_x", "size_y"])
        boxes.to_csv(f"boxes_{box_count}.csv", index=False)


def _write_hall(path: Path, rng: np.random.Generator) -> None:
    """Write a Nav2 map of a hall with randomly placed shelves."""
    pixels = np.full(HALL_SHAPE, 255, np.uint8)
    corners = rng.integers(0, HALL_SHAPE, (HALL_SHELF_COUNT, 2))
    for (top, left), (height, width) in zip(
        corners, rng.integers(*SHELF_SIDE_RANGE, corners.shape), strict=True
    ):
        pixels[top : top + height, left : left + width] = 0
    image_path = path.with_suffix(".pgm")
    Image.fromarray(pixels).save(image_path)
    metadata = {"image": image_path.name, "resolution": HALL_RESOLUTION, "origin": [0, 0, 0], "negate": 0}
    path.write_text(
        yaml.safe_dump(metadata | {"free_thresh": 0.2, "occupied_thresh": 0.65}), encoding="utf-8"
    )
