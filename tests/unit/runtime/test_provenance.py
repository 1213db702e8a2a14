"""User files that resemble generated files are not classified as generated."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from matplotlib.figure import Figure
from PIL import Image

import flockwise as fw
from flockwise.runtime.provenance import is_generated_file

REPORT_TITLE = "<title>Lab report: distributed learning with graph neural networks</title>"


def write_onnx_controller(path):
    model = onnx.ModelProto()
    onnx.helper.set_model_props(model, {"model": "pid", "sample_time": "0.1"})
    onnx.save(model, path)


def write_page_with_generated_figure(path):
    fw.save_figure(Figure(), "figure.svg")
    path.write_text(f"<html>{Path('figure.svg').read_text()}</html>")


USER_FILE_WRITERS = {
    "wide.png": lambda path: Figure(figsize=(7, 5)).savefig(path),
    "chart.png": lambda path: Figure(figsize=(8, 4)).savefig(path),
    "loop.gif": lambda path: Image.new("P", (700, 9)).save(path, duration=120),
    "fleet.csv": lambda path: path.write_bytes(b"name,controller,x,y\r\ncf1,pid,0,0\r\n"),
    "rewards.csv": lambda path: path.write_bytes(b"seed,episode,cost,reward\r\n0,0,1,2\r\n"),
    "notes.csv": lambda path: path.write_bytes(b"controller,cost,cost_ci95,remark\r\npid,1,0.1,tuned\r\n"),
    "submission.html": lambda path: path.write_text(f"<html>{REPORT_TITLE}</html>"),
    "page.html": write_page_with_generated_figure,
    "pid.onnx": write_onnx_controller,
    "log.npz": lambda path: np.savez(path, format_version=1, settings="{}", voltages=np.zeros(3)),
}


@pytest.mark.parametrize("file_name", USER_FILE_WRITERS)
def test_similar_user_file_is_not_classified_as_generated(file_name):
    USER_FILE_WRITERS[file_name](Path(file_name))
    assert not is_generated_file(Path(file_name))
