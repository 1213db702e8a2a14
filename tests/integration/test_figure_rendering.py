"""Figures rendered by matplotlib's backends: pixels, text and fonts in PNG, GIF, SVG and PDF output."""

import io
from dataclasses import replace
from pathlib import Path

import matplotlib.style
import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.proj3d import proj_transform
from PIL import Image, ImageSequence

import flockwise as fw
from flockwise.visualization.frame_schedule import schedule_frames
from flockwise.visualization.history import EpisodeHistory
from tests.support.custom_tasks import StaticFormation
from tests.support.figures import (
    BROKEN_RC_PARAMS,
    STEP_COUNT,
    create_expert,
    get_axis_limits,
    parametrize_dimensions,
    render_svg,
    simulate_expert,
)

POINTS_PER_INCH = 72
TRAJECTORY_PLOTS = [fw.plot_swarm, fw.plot_paths, fw.plot_velocities]


@pytest.fixture(scope="module")
def evaluation():
    return fw.evaluate(create_expert(), 2)


def sample_pixels(figure, points):
    """Render `figure`, and return its RGB values [n, 3] at `points` [n, d] in data coordinates."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    axes = figure.axes[0]
    points = np.array(points, float)
    if axes.name == "3d":
        points = np.transpose(proj_transform(*points.T, axes.get_proj())[:2])
    columns, rows = axes.transData.transform(points).astype(int).T
    return np.asarray(canvas.buffer_rgba())[::-1][rows, columns, :3].astype(int)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [{"agents": 1, "steps": 1}, {"dimensions": 3, "stagger": 1e6}],
    ids=["one_point", "none_alive"],
)
def test_degenerate_episode_renders_without_warnings(settings):
    trajectory = simulate_expert(**settings)
    for plot in TRAJECTORY_PLOTS:
        assert "(m" in render_svg(plot(trajectory))


@pytest.mark.parametrize(
    ("plot", "agent_label"), [(fw.plot_swarm, "agent"), (fw.plot_paths, "centralized, last positions")]
)
def test_obstacles_agents_and_goals_are_drawn_to_scale(plot, agent_label):
    figure = plot(simulate_expert(StaticFormation))
    axes = figure.axes[0]
    axes.grid(False)
    interior_points = [[36.5, 36.5], [29.6, 30.4], [-6, 33.6], [-8.5, 27.5]]
    exterior_points = [[37.5, 37.5], [29, 31], [36, 24], [-6, 34.4], [-9.2, 26.8]]
    interior, exterior = np.split(sample_pixels(figure, interior_points + exterior_points), [4])
    assert (interior < 200).all()
    assert (exterior == 255).all()
    points_per_metre = axes.bbox.width / np.ptp(axes.get_xlim()) * POINTS_PER_INCH / figure.dpi
    diameters = {line.get_label(): line.get_markersize() / points_per_metre for line in axes.lines}
    assert diameters["goal"] == pytest.approx(3, rel=0.01)
    assert diameters[agent_label] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("plot", [fw.plot_swarm, fw.plot_paths])
def test_building_is_framed_on_its_interior_and_touching_boxes_have_no_seams(plot):
    tiles = [[x + 0.25, y + 0.25, 0.5, 0.5, 0] for x in np.arange(24, 30, 0.5) for y in np.arange(4, 10, 0.5)]
    outer_walls = [[-55, 10, 100, 230, 0], [85, 10, 100, 230, 0], [15, -55, 40, 100, 0], [15, 75, 40, 100, 0]]

    class Building(StaticFormation):
        def draw(self, random):
            return super().draw(random) | {
                "boxes": np.array(tiles + outer_walls),
                "spheres": np.empty((0, 3)),
            }

    figure = plot(simulate_expert(Building, steps=1))
    pixels = sample_pixels(figure, np.linspace([24.2, 4.2], [29.8, 9.8], 200))
    assert (pixels == pixels[0]).all() and pixels.max() < 200
    assert get_axis_limits(figure.axes[0]) == pytest.approx(np.array([[-6, 36], [-6, 26]]), abs=0.5)
    assert figure.bbox.containsy(figure.axes[0].get_tightbbox().y1)


def test_3d_obstacles_are_visible_and_do_not_occlude_agents():
    trajectory = simulate_expert(StaticFormation, dimensions=3, agents=1, steps=1)
    enclosing_box = torch.tensor([[[10, 10, 10, 30, 30, 30, 0.0]]])
    figure = fw.plot_swarm(replace(trajectory, task={**trajectory.task, "boxes": enclosing_box}))
    sphere_point = [-6, 30, 7]
    agent_pixel, sphere_pixel = sample_pixels(figure, [trajectory.positions[0, 0, 0].tolist(), sphere_point])
    assert agent_pixel.max() == 0
    figure.axes[0].collections[-1].remove()
    assert (sample_pixels(figure, [sphere_point]) > sphere_pixel + 10).all()


def test_labels_are_rendered_literally(evaluation):
    label = r"_$\nonsense$"
    trajectory = simulate_expert()
    for plot in TRAJECTORY_PLOTS:
        assert f"> {label}" in render_svg(plot(trajectory, label=label))
    assert f"> {label}<" in render_svg(fw.plot_costs([evaluation], labels=[label]))


def test_pdf_and_svg_have_selectable_text_and_rc_params_are_restored(evaluation):
    original_params = matplotlib.rcParams.copy()
    flockwise_figure = fw.plot_costs([evaluation])
    user_figure = Figure()
    user_figure.text(0.5, 0.5, "time (s)")
    for suffix in ("pdf", "svg"):
        flockwise_figure.savefig(f"flockwise.{suffix}")
        fw.save_figure(user_figure, f"user.{suffix}")
    for stem in ("flockwise", "user"):
        pdf = Path(f"{stem}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
        assert ">time (s)</text>" in Path(f"{stem}.svg").read_text(encoding="utf-8")
    assert matplotlib.rcParams.copy() == original_params


def test_multipage_pdf_output_matches_plain_savefig(evaluation):
    def render_pdf(savefig):
        buffer = io.BytesIO()
        with PdfPages(buffer, metadata={"CreationDate": None}) as pages:
            savefig(fw.plot_costs([evaluation]), pages, format="pdf")
        return buffer.getvalue()

    assert render_pdf(type(fw.plot_costs([])).savefig) == render_pdf(Figure.savefig)


@parametrize_dimensions
def test_animation_has_frame_per_step_and_clears_previous_frames(dimensions):
    fw.animate(simulate_expert(dimensions=dimensions, dropouts=1.0), "swarm.gif", label="custom")
    with Image.open("swarm.gif") as gif:
        assert gif.n_frames == STEP_COUNT
        first_frame = np.asarray(gif.convert("L"))
        gif.seek(STEP_COUNT - 1)
        last_frame = np.asarray(gif.convert("L"))
    rows_below_title = slice(len(first_frame) // 5, None)
    is_cleared = (first_frame[rows_below_title] < 100) & (last_frame[rows_below_title] > 200)
    assert np.count_nonzero(is_cleared) > 100


def test_animation_with_goals_follows_schedule_and_pauses_on_last_frame():
    trajectory = simulate_expert(StaticFormation, steps=100)
    fw.animate(trajectory, "swarm.gif")
    with Image.open("swarm.gif") as gif:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert len(durations) == len(schedule_frames(EpisodeHistory(trajectory))) < 100
    assert durations[-1] > 5 * durations[0]


def test_animation_and_comparison_files_do_not_depend_on_rc_params():
    trajectory = simulate_expert(steps=3)
    comparison = fw.compare(fw.Gnn().build(trajectory.scenario), episodes=2, sizes=[])

    def write_files(directory):
        comparison.save(directory)
        fw.animate(trajectory, f"{directory}/swarm.gif")
        return {path.name: path.read_bytes() for path in Path(directory).iterdir()}

    expected = write_files("default")
    with matplotlib.style.context("dark_background"), matplotlib.rc_context(BROKEN_RC_PARAMS):
        original_params = matplotlib.rcParams.copy()
        assert write_files("custom") == expected
        assert matplotlib.rcParams.copy() == original_params
