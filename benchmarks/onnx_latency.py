"""The latency table of `docs/robot.md`: one step of each exported policy, on one onnxruntime thread."""

import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import flockwise as fw
from benchmarks.markdown import Rows

CHECKPOINTS = ("pretrained:mobile", "pretrained:collision", "pretrained:flocking", "pretrained:navigation")
DYNAMIC_AXIS_SIZE = 4  # the number of neighbours, of bodies and of obstacles
CALL_COUNT = 1000


def measure_step_latency() -> Rows:
    """Export each policy to the working directory, and return its step time and file size."""
    policies = {f"`{checkpoint}`": fw.load_policy(checkpoint) for checkpoint in CHECKPOINTS}
    policies["the lab's GNN"] = fw.Gnn().build(fw.Mobile())
    model_path = Path("agent.onnx")
    rows = []
    for label, policy in policies.items():
        fw.export(policy, model_path, episodes=0)
        rows.append(
            {
                "policy": label,
                "µs": f"{1e6 * _time_step(model_path):.0f}",
                "file (kB)": f"{model_path.stat().st_size / 1e3:.0f}",
            }
        )
    return rows


def _time_step(model_path: Path) -> float:
    """Return the best mean seconds per call of the ONNX model at `model_path`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)
    inputs = {}
    for tensor in session.get_inputs():
        shape = [DYNAMIC_AXIS_SIZE if isinstance(size, str) else size for size in tensor.shape]
        inputs[tensor.name] = np.full(shape, 0.2, "f4")
    return min(timeit.repeat(partial(session.run, None, inputs), number=CALL_COUNT)) / CALL_COUNT
