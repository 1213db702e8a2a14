"""A ctypes binding of an exported `agent.c`. Its structs mirror those of `agent.h`."""

import ctypes
import re
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

MIN_FAULT_STATUS = 3


class Agent:
    """The compiled step of a navigator with a route, a heading and a lidar."""

    def __init__(self, source: Path) -> None:
        """Compile `source`. Raise `ValueError` if it is another kind of export."""
        header = source.with_suffix(".h").read_text()
        if not all(name in header for name in ("cmd_vel[", "route[", "_RAYS ")):
            raise ValueError(f"{source} needs scenario.dynamics=unicycle, scenario.rays and scenario.routing")
        (prefix,) = re.findall(r"(\w+)_step\(", header)
        macros = re.findall(rf"#define {prefix.upper()}_(\w+) (\S+?)f?\n", header)
        self.settings = {name.lower(): float(value) for name, value in macros}
        """The header's constants, such as `sample_time`."""
        self.message_size = int(self.settings["message_size"])
        self.memory_size = int(self.settings["memory_size"])
        with tempfile.TemporaryDirectory() as directory:
            library = Path(directory, "agent.so")
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-lm", "-o", library], check=True)
            self.function = ctypes.CDLL(str(library))[f"{prefix}_step"]

    def run_step(
        self,
        memory: np.ndarray,
        sensors: list[ArrayLike],
        neighbors: list[np.ndarray],
        bodies: list[np.ndarray],
        obstacles: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `cmd_vel` and the message, and update the float32 `memory` in place.

        Args:
            memory: The robot's `agent_memory`.
            sensors: The velocity, goal, route and heading.
            neighbors: The columns of `agent_neighbour` before `received`, which is true for all.
            bodies: The columns of `agent_body`.
            obstacles: The offsets [hits, 2] to the lidar's hits.
        """
        neighbor_rows = pack_rows([*neighbors, np.zeros(len(neighbors[0]))])
        neighbor_rows.view(np.uint8)[:, -4] = True
        lists = neighbor_rows, pack_rows(bodies), pack_rows([obstacles])
        floats = np.concatenate([*map(np.ravel, sensors)], dtype=np.float32)
        inputs = struct.pack(
            f"{len(floats)}f PN PN PN",
            *floats,
            *(value for rows in lists for value in (rows.ctypes.data, len(rows))),
        )
        outputs = np.empty(2 + self.message_size, np.float32)
        if (status := self.function(memory.ctypes, inputs, outputs.ctypes)) >= MIN_FAULT_STATUS:
            raise RuntimeError(f"the step received an invalid value, and returned status {status}")
        return outputs[:2], outputs[2:]


def pack_rows(columns: list[np.ndarray]) -> np.ndarray:
    """Return `columns` side by side, as an array of C structs of floats."""
    return np.ascontiguousarray(np.column_stack(columns), np.float32)
