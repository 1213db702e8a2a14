"""The boxes that cover a grid: conservative, tight, and as few at any resolution."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import flockwise as fw
from flockwise.readers.occupancy_grid import OccupancyGrid
from flockwise.world.grid_obstacles import convert_grid_to_boxes
from flockwise.world.rectangle_cover import cover_cells, cover_tiles
from tests.support.grid_maps import compute_cell_clearances, write_nav2_map
from tests.support.obstacle_maps import write_table


def paint_rectangles(rectangles, shape):
    mask = np.zeros(shape, bool)
    for x_start, x_stop, y_start, y_stop in rectangles:
        mask[x_start:x_stop, y_start:y_stop] = True
    return mask


def create_disc_room(side):
    """Return the free pixels of a round room with a round pillar, in an image of `side` pixels."""
    radii = np.hypot(*(np.indices((side, side)) + 0.5 - side / 2)) / side
    return (radii > 0.1) & (radii < 0.48)


@given(st.integers(0, 2**32), st.integers(1, 4), st.floats(0, 1))
def test_rectangles_cover_blocked_cells_and_stay_in_their_tiles(seed, tile_size, density):
    is_blocked = np.random.default_rng(seed).random((12, 24)) < density**3
    is_covered = paint_rectangles(cover_tiles(is_blocked, tile_size), is_blocked.shape)
    tiles = is_blocked.reshape(12 // tile_size, tile_size, -1, tile_size).any((1, 3))
    assert (is_blocked <= is_covered).all()
    assert (is_covered <= tiles.repeat(tile_size, 0).repeat(tile_size, 1)).all()


@pytest.mark.parametrize("tile_size", [1, 4, 5])
@pytest.mark.parametrize("offset", range(5))
def test_straight_walls_are_covered_exactly_by_one_rectangle_each(tile_size, offset):
    walls = offset + np.array([[2, 50, 2, 4], [2, 4, 2, 50], [25, 28, 2, 45], [13, 41, 21, 22]])
    rectangles = cover_tiles(paint_rectangles(walls, (60, 60)), tile_size)
    assert sorted(rectangles.tolist()) == sorted(walls.tolist())


def test_box_count_does_not_grow_with_resolution():
    coarse, fine = (
        len(convert_grid_to_boxes(OccupancyGrid(create_disc_room(side), 4 / side), 0.35))
        for side in (200, 1600)
    )
    assert fine < 1.5 * coarse  # an exact cover has 8 times as many


def test_grid_of_noise_is_rejected():
    with pytest.raises(ValueError, match="too detailed"):
        cover_cells(np.random.default_rng(0).random((1500, 1500)) < 0.5)


def test_valid_starts_beside_curved_wall_are_accepted(tmp_path):
    angles = np.linspace(0, 2 * math.pi, 20, endpoint=False)
    starts = 2 + 1.725 * np.column_stack([np.cos(angles), np.sin(angles)])
    is_free = create_disc_room(200)
    clearances = compute_cell_clearances(starts, is_free, 0.02)
    assert 0.175 < clearances.min() < 0.19
    layout = write_table(tmp_path / "starts.csv", "x,y", *starts)
    scenario = fw.Navigation(
        map=write_nav2_map(is_free, resolution=0.02), layout=layout, goals=layout, safe_distance=0.35
    )
    np.testing.assert_allclose(scenario.reset(scenario.sample(1)).clearances[0], clearances, atol=1e-6)


def test_guard_keeps_clearance_from_pixels_of_rotated_map():
    rng = np.random.default_rng(0)
    is_free = ~ndimage.binary_dilation(rng.random((60, 80)) < 0.002, iterations=2)
    path = write_nav2_map(is_free, resolution=0.015, origin=[3, -2, 0.7])
    scenario = fw.Navigation(map=path, agents=6, routing=False)
    state = scenario.reset(scenario.sample(2))
    positions = []
    for actions in torch.tensor(rng.normal(0, 20, (3, 2, 6, 2))).repeat_interleave(25, 0):
        state = scenario.step(state, actions)
        positions.append(state.positions.reshape(-1, 2).numpy())
    points = (np.vstack(positions) @ [1, 1j] - (3 - 2j)) * np.exp(-0.7j)
    clearances = compute_cell_clearances(np.column_stack([points.real, points.imag]), is_free, 0.015)
    assert 0.05 <= clearances.min() < 0.055
