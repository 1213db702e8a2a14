"""The building and the floor that a list of boxes forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flockwise.visualization.map_outline import find_building_bounds, find_floor_height, select_bounded_boxes
from flockwise.world.obstacles import UNBOUNDED_SIDE

CENTRE = np.array([[4.0, 2.0]])


def build_outer_walls(thickness):
    """Return four boxes around the rectangle from (0, 0) to (8, 4)."""
    offset = thickness / 2
    vertical = [[x, 2, thickness, 4 + 2 * thickness, 0] for x in (-offset, 8 + offset)]
    return np.array(vertical + [[4, y, 8, thickness, 0] for y in (-offset, 4 + offset)])


@pytest.mark.parametrize(("thickness", "expected_width"), [(0.001, 0.001), (0.1, 0.1), (8, 0.5)])
def test_building_bounds_include_outer_walls_up_to_wall_width(thickness, expected_width):
    bounds = find_building_bounds(build_outer_walls(thickness), CENTRE, wall_width=0.5)
    expected = [[-expected_width] * 2, [8 + expected_width, 4 + expected_width]]
    assert_allclose(bounds, expected, atol=thickness / 100)


def test_open_walls_form_no_building():
    assert find_building_bounds(build_outer_walls(0.1)[:3], CENTRE, wall_width=0.5) is None


def test_enclosure_without_the_agents_is_no_building():
    assert find_building_bounds(build_outer_walls(0.1), CENTRE + 10, wall_width=0.5) is None


def test_floor_ceiling_and_padding_are_separated_from_bounded_boxes():
    floor, ceiling = ([0, 0, z, UNBOUNDED_SIDE, UNBOUNDED_SIDE, 1, 0] for z in (-1, 5))
    shelf = [0, 0, 1, 1, 1, 0.1, 0]
    boxes = np.array([floor, shelf, ceiling, [0] * 7])
    positions = np.array([[0, 0, 2.0]])
    assert_array_equal(select_bounded_boxes(boxes), [shelf])
    assert find_floor_height(boxes, positions) == -0.5
    assert find_floor_height(boxes[1:], positions) is None
