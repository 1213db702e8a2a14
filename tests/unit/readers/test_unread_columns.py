"""A column that may change the geometry is read or rejected by name, and annotations are accepted."""

import re
from math import pi
from pathlib import Path

import numpy as np
import pytest

import flockwise as fw


def write_lines(header, *rows):
    Path("table.csv").write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    return "table.csv"


def write_points(title, cells=("1", "2")):
    return write_lines(f"x,y,{title}", f"0,0,{cells[0]}", f"3,0,{cells[1]}")


def write_wall(title, cell):
    return write_lines(f"x,y,size_x,size_y,{title}", f"2,2,3,0.2,{cell}")


def sample_points(field, path, **settings):
    episodes = fw.Navigation(**{field: path}, **settings).sample(1)
    return (episodes.positions if field == "layout" else episodes.task["goals"])[0].tolist()


def sample_obstacles(path, shape="boxes", **settings):
    return fw.Navigation(map=path, agents=1, **settings).sample(1).task[shape][0].tolist()


@pytest.mark.parametrize("field", ["layout", "goals"])
@pytest.mark.parametrize(
    "title",
    ["altitude", "Alt (m)", "elev", "pos_z", "Z-coord", "posZ", "ZPosition", "pose.position.z", "z in m"],
)
def test_height_is_read_from_common_column_titles(field, title):
    assert sample_points(field, write_points(title)) == [[0, 0, 1], [3, 0, 2]]


@pytest.mark.parametrize("field", ["layout", "goals"])
@pytest.mark.parametrize(
    ("title", "cells"),
    [
        *((title, ("1", "2")) for title in ["Höhe", "高度", "height", "h", "up", "level", "drone_agl", "z0"]),
        *((title, ("1", "2")) for title in ["floor_number", "scale", "offset_x", "altitude_ft"]),
        ("hauteur", ("1.5 m", "150cm")),
        ("hauteur", ("n/a", "2")),
        ("unit", ("m", "cm")),
        ("Einheit", ("mm", "mm")),
        ("enabled", ("true", "false")),
    ],
)
def test_unread_column_that_may_move_points_is_rejected_by_name(field, title, cells):
    with pytest.raises(fw.FlockwiseError, match=f"column '{title}'"):
        sample_points(field, write_points(title, cells))


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        *((title, ("1", "2")) for title in ["ID", "robot", "Robot #", "serialNumber", "Battery level"]),
        *((title, ("1", "2")) for title in ["mass_kg", "Akku (%)", "team", "unit", "x_error", "latitude"]),
        *((title, ("1", "2")) for title in ["yaw", "Heading (deg)", "orientation.z", "max_speed"]),
        ("Bemerkung", ("spare", "2 new motors")),
        ("Akku", ("85%", "3.7 V")),
        ("geprüft", ("2026-01-02", "3.1.2026")),
        ("Höhe", ("0", "")),
        ("unit", ("m", "m")),
        ("scale", ("1", "1.0")),
        ("enabled", ("1", "1")),
    ],
)
def test_annotation_column_leaves_layout_unchanged(title, cells):
    assert sample_points("layout", write_points(title, cells)) == [[0, 0], [3, 0]]


def test_unnamed_column_is_accepted_only_as_an_index():
    assert sample_points("layout", write_lines(",x,y", "0,0,0", "4,3,0")) == [[0, 0], [3, 0]]
    with pytest.raises(fw.FlockwiseError, match="column 1, which has no title"):
        sample_points("layout", write_lines(",x,y", "1.5,0,0", "2,3,0"))


def test_unknown_column_is_accepted_when_no_coordinate_is_missing():
    assert sample_points("layout", write_points("Höhe"), dimensions=2) == [[0, 0], [3, 0]]
    assert sample_points("layout", write_points("z,Wert", ("1,7", "2,8"))) == [[0, 0, 1], [3, 0, 2]]
    for titles, cells in [("z,altitude", ("0,1", "0,2")), ("z,scale", ("1,2", "2,2"))]:
        with pytest.raises(fw.FlockwiseError, match=f"column '{titles[2:]}'"):
            sample_points("layout", write_points(titles, cells))


@pytest.mark.parametrize("title", ["Wert", "height (m)"])
def test_title_suggested_by_the_error_is_accepted(title):
    with pytest.raises(fw.FlockwiseError) as error:
        sample_points("layout", write_points(title))
    suggested_title = re.search(r"name it '(.*)'$", str(error.value))[1]
    assert sample_points("layout", write_points(suggested_title)) == [[0, 0], [3, 0]]


@pytest.mark.parametrize(
    ("title", "cell"), [("Yaw angle (deg)", 90), ("yawDeg", 90), ("Yaw°", 90), ("rotation_yaw", pi / 2)]
)
def test_yaw_is_read_from_common_column_titles(title, cell):
    np.testing.assert_allclose(sample_obstacles(write_wall(title, cell)), [[2, 2, 3, 0.2, pi / 2]])


def test_centre_and_sizes_are_read_from_qualified_titles():
    path = write_lines("Center X,Center Y,xSize,Wall width [m]", "2,2,3,0.2")
    assert sample_obstacles(path) == [[2, 2, 3, 0.2, 0]]


@pytest.mark.parametrize("dimensions", [{}, {"dimensions": 2}], ids=["derived", "2-D"])
@pytest.mark.parametrize(
    ("title", "cell"),
    [
        *((title, "0.7") for title in ["rot", "rot_z", "bearing", "Azimuth (deg)", "Drehung", "qz", "t"]),
        *((title, "0.7") for title in ["diameter", "scale", "depth", "thickness", "x2", "half_width", "vx"]),
        ("Winkel", "90°"),
        ("Winkel", "-pi/2"),
        ("Lage", '"[0, 0, 0.7, 0.7]"'),
        ("orientation", "vertical"),
        ("anchor", "lower left"),
        ("units", "ft"),
    ],
)
def test_unread_column_that_may_change_obstacles_is_rejected_by_name(title, cell, dimensions):
    with pytest.raises(fw.FlockwiseError, match=f"row 2: column '{re.escape(title)}'"):
        sample_obstacles(write_wall(title, cell), **dimensions)


def test_unread_height_of_obstacle_is_rejected_unless_dimensions_is_2():
    path = write_wall("elevation", 2)
    with pytest.raises(fw.FlockwiseError, match="column 'elevation'"):
        sample_obstacles(path)
    assert sample_obstacles(path, dimensions=2) == [[2, 2, 3, 0.2, 0]]


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("type", "wall"),
        ("type", "3"),
        ("shape", "Rectangle"),
        ("wall_id,material,cost,note", "7,brick,120,2 m from the door"),
        ("roll,qx,qy,qz,qw,scale,anchor", "0,0,0,0,1,1,center"),
    ],
)
def test_annotation_column_leaves_map_unchanged(titles, cells):
    assert sample_obstacles(write_wall(titles, cells)) == [[2, 2, 3, 0.2, 0]]


def test_rotation_of_sphere_is_accepted():
    assert sample_obstacles(write_lines("x,y,radius,heading", "2,2,0.5,90"), "spheres") == [[2, 2, 0.5]]


def test_cylinder_is_a_circle_in_2d_and_rejected_in_3d():
    path = write_lines("type,x,y,z,radius", "cylinder,2,2,1,0.5")
    assert sample_obstacles(path, "spheres") == [[2, 2, 0.5]]
    with pytest.raises(fw.FlockwiseError, match="type is 'cylinder', not one of"):
        sample_obstacles(path, "spheres", dimensions=3)
