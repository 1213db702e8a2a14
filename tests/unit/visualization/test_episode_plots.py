"""The data that the velocity and path plots draw."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import flockwise as fw
from flockwise.visualization.episode_plots import plot_episode
from tests.support.custom_tasks import Formation, StaticFormation
from tests.support.figures import (
    LIFECYCLE_FAULTS,
    compute_target_positions,
    get_axis_limits,
    get_legend_labels,
    get_line_points,
    parametrize_dimensions,
    simulate_expert,
)


@pytest.fixture(scope="module")
def trajectory():
    return simulate_expert()


@parametrize_dimensions
def test_velocity_plot_shows_agent_velocities_and_mean_live_reference(dimensions):
    trajectory = simulate_expert(dimensions=dimensions, **LIFECYCLE_FAULTS)
    alive = trajectory.alive[0].numpy()
    figure = fw.plot_velocities(trajectory)
    assert get_legend_labels(figure) == ["centralized", "not alive", "target velocity"]
    assert len(figure.axes) == dimensions
    assert not alive[0].any()
    for dimension, axes in enumerate(figure.axes):
        curves = np.transpose([line.get_ydata() for line in axes.lines])
        velocities = trajectory.velocities[0, :, :, dimension].numpy()
        references = np.ma.array(trajectory.references[0, :, :, dimension].numpy(), mask=~alive)
        assert_allclose(curves[:, :10], np.where(alive, velocities, np.nan))
        assert_allclose(curves[:, 10:20][~alive], velocities[~alive])
        assert_allclose(curves[:, 20], references.mean(1).filled(np.nan), atol=1e-5)


def test_velocity_plot_shows_per_agent_targets():
    target_velocities = np.arange(6.0).reshape(3, 2)

    class VelocityTargets(Formation):
        def observe(self, state):
            return {"error": -state.velocities}

        def targets(self, state):
            return {"velocities": state.velocities.new_tensor(target_velocities[None])}

    y_axes = fw.plot_velocities(simulate_expert(VelocityTargets, agents=3)).axes[1]
    assert_allclose([line.get_ydata()[-1] for line in y_axes.lines[3:]], target_velocities[:, 1])


def test_velocity_plot_omits_target_for_position_task():
    assert get_legend_labels(fw.plot_velocities(simulate_expert(Formation))) == ["centralized"]


def test_legends_omit_empty_layers(trajectory):
    figures = plot_episode(trajectory)
    path_labels = ["centralized, paths", "centralized, last positions", "last links"]
    assert {name: get_legend_labels(figure) for name, figure in figures.items()} == {
        "velocities": ["centralized", "target velocity"],
        "paths": path_labels,
    }
    labels = get_legend_labels(fw.plot_paths(simulate_expert(**LIFECYCLE_FAULTS)))
    assert set(labels) == {*path_labels, "dropped out", "path while not alive"}


def test_static_scenario_has_no_paths():
    trajectory = simulate_expert(fw.Static, dropouts=0.3)
    assert list(plot_episode(trajectory)) == ["velocities"]
    assert "paths" not in str(get_legend_labels(fw.plot_paths(trajectory)))


@parametrize_dimensions
def test_path_plot_shows_agent_and_target_paths(dimensions):
    trajectory = simulate_expert(Formation, dimensions=dimensions)
    targets = compute_target_positions(trajectory)
    paths = trajectory.positions[0].transpose(0, 1).flatten(0, 1)
    figure = fw.plot_paths(trajectory)
    assert_allclose(get_line_points(figure, "target position"), targets[-1])
    assert_allclose(get_line_points(figure, "target path"), targets.swapaxes(0, 1).reshape(-1, dimensions))
    assert_allclose(get_line_points(figure, "centralized, paths"), paths)


def test_path_plot_omits_paths_of_static_targets():
    assert "target path" not in get_legend_labels(fw.plot_paths(simulate_expert(StaticFormation)))


@pytest.mark.parametrize("sharex", [False, True])
@pytest.mark.parametrize("sharey", [False, True])
def test_path_plot_has_equal_scales_in_shared_axes(trajectory, sharex, sharey):
    figure = Figure()
    for axes in figure.subplots(1, 2, sharex=sharex, sharey=sharey):
        fw.plot_paths(trajectory, ax=axes)
    figure.draw_without_rendering()
    x_scale, y_scale = axes.bbox.size / np.ptp(get_axis_limits(axes), axis=1)
    assert x_scale == pytest.approx(y_scale, rel=0.02)
