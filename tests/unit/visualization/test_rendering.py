"""Failures and concurrency in `save_figure`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import pytest
from matplotlib.figure import Figure

import flockwise as fw

TIMEOUT_SECONDS = 60


def test_unsupported_suffix_is_rejected():
    with pytest.raises(fw.FlockwiseError, match=r"'a\.gif'; use \.png"):
        fw.save_figure(Figure(), "a.gif")


def test_failed_save_preserves_existing_file(tmp_path):
    figure = Figure()
    fw.save_figure(figure, "a.svg")
    expected = (tmp_path / "a.svg").read_bytes()
    figure.text(0.5, 0.5, r"$\nonsense$")
    with pytest.raises(ValueError):
        fw.save_figure(figure, "a.svg")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]


def test_overlapping_saves_in_two_threads_restore_rc_params():
    first_started, second_started, first_finished = (threading.Event() for _ in range(3))

    def save_blocking_figure(path, started, resume):
        class BlockingFigure(Figure):
            def savefig(self, *arguments, **options):
                started.set()
                assert resume.wait(TIMEOUT_SECONDS)
                super().savefig(*arguments, **options)

        fw.save_figure(BlockingFigure(), path)

    with matplotlib.rc_context({"pdf.fonttype": 3}), ThreadPoolExecutor(2) as pool:
        first = pool.submit(save_blocking_figure, "first.png", first_started, second_started)
        assert first_started.wait(TIMEOUT_SECONDS)
        second = pool.submit(save_blocking_figure, "second.png", second_started, first_finished)
        first.result()
        first_finished.set()
        second.result()
        assert matplotlib.rcParams["pdf.fonttype"] == 3
