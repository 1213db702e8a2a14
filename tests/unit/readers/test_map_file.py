"""Parsing and validation of obstacle map files."""

from math import pi
from pathlib import Path

import numpy as np
import pytest

import flockwise as fw
from flockwise.readers import map_file
from flockwise.readers.map_file import read_map

EQUIVALENT_MAPS = {
    "canonical": f"x,y,z,size_x,size_y,size_z,yaw,radius\n1,2,1.5,4,0.5,3,{pi / 2},\n-1,0,2,,,,,0.25\n",
    "aliases": "Type,X [m],Y [m],Z [m],Length (m),Width,Height,yaw_deg,Radius\nBox,1,2,1.5,4,.5,3,90\n"
    "Sphere,-1,0,2,,,,0,.25\n",
    "decimal commas": "\ufeffHall 2\r\n\r\nradius;x;y;z;Size X;Size Y;Size Z;Yaw (°);shape;type\r\n"
    ";1;2;1,5;4;0,5;3;90;box;wall\r\n;;;\r\n0,25;−1;0;2;;;;;;lamp\r\n",
}
INVALID_MAPS = {
    "x,y,radius\n": "no obstacles",
    "x,y,radius\n0,0,1\n1,1,\n": "row 3: a sphere needs a radius",
    "x,y,width\n0,0,1\n": "row 2: .* both size_x and size_y",
    "x,y,width,depth\n0,0,1,1\n": "row 2: column 'depth' is not read",
    "x,y,radius,size_x,size_y\n0,0,1,2,\n": "row 2: it has both a radius and a box's sides",
    "x,y,radius\n0,0,1\n\n0,0,0\n": "row 4: radius must be more than 0",
    "x,y,length,width\n0,0,1,-1\n": "row 2: width must be more than 0",
    "x,y,radius\n0,0,50 cm\n": "row 2: radius is '50 cm'",
    "x,y,radius (cm)\n0,0,50\n": r"'radius \(cm\)' must be in metres",
    "x;y;radius\n0;0;1,250\n": "row 2: '1,250' may have",
    "x,y,size_x,length,width\n0,0,1,2,3\n": "size_x twice",
    "shape,x,y,radius\ncone,0,0,1\n": "row 2: shape is 'cone', not one of",
    "type,x,y,radius\nbox,0,0,1\n": "row 2: type is 'box', but its sizes are those of a sphere",
    "x,y,size_x,size_y,yaw\n0,0,1,1,0\n0,0,1,1,-45\n": "row 3: yaw .* probably in degrees",
    "x,y,size_x,size_y,yaw (gon)\n0,0,1,1,5\n": "must be in radians or degrees",
    "x,y,size_x,size_y,angle\n0,0,1,1,0\n0,0,1,1,0.5\n": "row 3: column 'angle' is not read",
    "x,y,z,size_x,size_y,size_z\n0,0,1,1,1,2\n0,0,1,1,1,\n": "row 3: in 3-D a box needs size_z",
    "x,y,length,width,height\n0,0,1,1,2\n": "row 2: in 3-D an obstacle needs z",
    "x,y,z,radius,height\n0,0,1,1,2\n": "row 2: .* no cylinders",
    "x,y,radius\n8.5401,47.376,2\n8.5403,47.376,2\n": "look like degrees",
}


def write_map(text):
    Path("map.csv").write_bytes(text.encode())
    return "map.csv"


@pytest.mark.parametrize("variant", EQUIVALENT_MAPS)
def test_map_variants_parse_to_same_obstacles_in_3d_and_2d(variant):
    path = write_map(EQUIVALENT_MAPS[variant])
    assert fw.Navigation(map=path).dimensions == 3
    map_3d = read_map(path, 3)
    np.testing.assert_allclose(map_3d.boxes, [[1, 2, 1.5, 4, 0.5, 3, pi / 2]])
    assert map_3d.spheres.tolist() == [[-1, 0, 2, 0.25]]
    map_2d = read_map(path, 2)
    np.testing.assert_allclose(map_2d.boxes, [[1, 2, 4, 0.5, pi / 2]])
    assert map_2d.spheres.tolist() == [[-1, 0, 0.25]]


@pytest.mark.parametrize("text", INVALID_MAPS)
def test_invalid_or_ambiguous_map_is_rejected(text):
    with pytest.raises(fw.FlockwiseError, match=f"map 'map.csv': .*{INVALID_MAPS[text]}"):
        read_map(write_map(text), fw.Navigation(map="map.csv").dimensions)


def test_obstacle_labels_give_row_numbers():
    obstacles = read_map(write_map("Yard\nx,y,radius,size_x,size_y\n0,0,1\n\n3,0,,1,2\n6,0,2\n"), 2)
    assert list(obstacles.box_labels) == ["row 5"]
    assert list(obstacles.sphere_labels) == ["row 3", "row 6"]
    assert obstacles.boxes.tolist() == [[3, 0, 1, 2, 0]]


@pytest.mark.parametrize(("heights", "dimensions"), [(("", ""), 2), ((1, 1), 2), ((1, 2), 3)])
def test_map_is_3d_only_if_sphere_heights_differ(heights, dimensions):
    path = write_map("x,y,z,radius\n0,0,{},1\n5,0,{},1\n".format(*heights))
    assert fw.Navigation(map=path).dimensions == dimensions
    assert read_map(path, dimensions).boxes.shape == (0, 2 * dimensions + 1)


def test_yaw_above_two_pi_is_accepted_with_explicit_unit():
    assert read_map(write_map("x,y,size_x,size_y,yaw (rad)\n0,0,1,1,7\n"), 2).boxes[0, -1] == 7


def test_map_is_cached_until_file_changes():
    first = read_map(write_map("x,y,radius\n0,0,1\n"), 2)
    assert read_map("map.csv", 2) is first
    assert read_map(write_map("x,y,radius\n0,0,2.5\n"), 2).spheres.tolist() == [[0, 0, 2.5]]


def test_map_above_size_limit_is_rejected():
    with Path("map.csv").open("wb") as file:
        file.truncate(map_file.MAX_BYTES + 1)
    with pytest.raises(fw.FlockwiseError, match="limit of 64 MiB"):
        read_map("map.csv", 2)
