"""Layout files in the CSV dialects of common spreadsheet programs, and in Crazyswarm's YAML."""

from pathlib import Path

import numpy as np
import pytest

import flockwise as fw
from flockwise.readers.layout import read_points
from tests.support.paths import REPOSITORY_ROOT

VALID_LAYOUTS = {
    "plain": "x,y\n1.5,-2\n483000.25,4422500\n",
    "BOM and CRLF": "\ufeffx,y\r\n1.5,-2\r\n483000.25,4422500\r\n",
    "CR line endings": "x,y\r1.5,-2\r483000.25,4422500",
    "semicolons and decimal commas": "x;y\n1,5;-2\n483000,25;4422500\n",
    "quoted decimal commas": 'x,y\n"1,5",-2\n"483000,25",4422500\n',
    "tabs": "x\ty\n1.5\t-2\n483000.25\t4422500\n",
    "case, units, order and spaces": "Name, Y (m), X [m] \nA, −2, 1.5 \n=B, 4.4225E+06, +483000.25\n",
    "a title and empty rows": "sep=,\nSite x, north\n,,\nx,y,\n\n1.5,-2,\n,,\n483000.25,4422500,\n\n",
    "multiline cell": 'x,y,note\n1.5,-2,"one\ntwo"\n483000.25,4422500,\n',
    "spaces": "Robots by x and y\nid  x (m)  y (m)\n1   1.5   -2\n2 483000.25\t4422500\n",
    "NumPy's savetxt": "# x y\n1.5e+00 -2.0e+00\n4.8300025e+05 4.4225e+06\n",
    "index column": "#,x,y\n1,1.5,-2\n2,483000.25,4422500\n",
    "timestamp per robot": "time,id,x,y\n10:01,1,1.5,-2\n10:03,2,483000.25,4422500\n",
    "constant time column": "t,x,y\n0,1.5,-2\n0,483000.25,4422500\n",
}
INVALID_LAYOUTS = {
    "": "no header row",
    "1,2\n3,4\n": "no header row",
    "x (km),y (km)\n1,2\n": "no header row.* 'x .km.', in another unit",
    "x,y,z_cm\n1,2,3\n": "'z_cm' must be in metres",
    "lat,lon\n40.1,-75.2\n": "latitudes and longitudes, convert them",
    "x,y,z\n-122.3001,47.6,10\n-122.3004,47.6002,12\n": "look like degrees",
    "Time [ms],x,y\n0,0,0\n250,0,1\n": "'Time .ms.' varies.* samples of a flight",
    "t,robot,x,y\n0,a,0,0\n0,b,5,0\n1,a,0,1\n1,b,5,1\n": "samples of a flight",
    "name x y\nrobot 1 2 3\n": "row 2 has 4 cells between spaces",
    "x,y\n": "no agents",
    "x,y,X\n1,2,3\n": "twice",
    "x,y\n1,2\n3\n": "row 3: y is ''",
    "x,y\n1,2\n\nnan,4\n": "row 4: x is 'nan'",
    "x,y\n1,5,2,5\n": "row 2 has more cells",
    'x,y\n"483,000","2"\n': "row 2: '483,000' may have",
    "x;y\n483.000;2\n": "row 2: '483.000' may have",
    "x;y\n1,5;2.5\n": "one decimal mark",
    'x,y\n"4,422,500",2\n': "row 2: x is",
    "name,x,y\na,1,2\nTotal,1,2\n": "row 3 is a summary",
    "x,y,name\n1,2,a\n1,2,Grand Total\n": "row 3 is a summary",
    "x\ty\n1.234\t987\n": "row 2: '1.234' may have",
    "x,y\n5.00E+05,5.41E+06\n5.00E+05,5.41E+06\n": "row 2: '5.00E.05' is so rounded",
    "x,y\n1e999,0\n": "past the limit",
    'x,y,note\n1,2,"open\n3,4,\n': "unexpected end",
}
CRAZYSWARM_YAML = """\
robots:
  cf9: &first
    enabled: true
    initial_position: [1, -2.5, 0]
  cf2:
    enabled: false
  cf5:
    <<: *first
    initial_position: [1e-1, 0, 0.5]
all:
  firmware_logging: {enabled: false}
"""


@pytest.mark.parametrize("dialect", VALID_LAYOUTS)
def test_csv_dialects_give_the_same_positions(dialect):
    Path("swarm.csv").write_bytes(VALID_LAYOUTS[dialect].encode())
    positions = fw.Mobile(layout="swarm.csv").sample(2).positions
    assert positions.tolist() == [[[1.5, -2], [483000.25, 4422500]]] * 2


@pytest.mark.parametrize("text", INVALID_LAYOUTS)
def test_invalid_or_ambiguous_csv_is_rejected(text):
    Path("swarm.csv").write_text(text)
    with pytest.raises(fw.FlockwiseError, match=INVALID_LAYOUTS[text]):
        read_points("swarm.csv", "layout")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("x,y\n8.54,47.37\n8.56,47.37\n8.58,47.37\n", id="centimetre spacing"),
        pytest.param("x,y\n0.001,0\n0.002,0\n0.003,0\n", id="millimetre spacing at the origin"),
        pytest.param("x,y,z\n8,47,1\n8,47,2\n8,47,3\n", id="vertical line"),
        pytest.param("x (m),y (m)\n8.5401,47\n8.5402,47\n8.5403,47\n", id="explicit units"),
    ],
)
def test_small_extent_is_not_rejected_as_geographic_degrees(text):
    Path("swarm.csv").write_text(text)
    expected = np.loadtxt("swarm.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(
        read_points("swarm.csv", "layout").positions[:, : expected.shape[1]], expected
    )


@pytest.mark.parametrize(
    "text", ["x,y,z\n1,2,3\n4,5,n/a\n", "x,y,z\n1,2,3\n4,5,\n", "x,y,Z (ft)\n1,2,3\n4,5,6\n"]
)
def test_invalid_z_column_is_rejected_unless_dimensions_is_2(text):
    Path("swarm.csv").write_text(text)
    with pytest.raises(fw.FlockwiseError, match=r"metres; or set scenario\.dimensions=2"):
        fw.Mobile(layout="swarm.csv")
    scenario = fw.Mobile().replace(layout="swarm.csv", dimensions=2)
    assert scenario.sample(1).positions.tolist() == [[[1, 2], [4, 5]]]


def test_utf16_file_is_rejected():
    Path("swarm.csv").write_text("x,y\n1,2\n", encoding="utf-16")
    with pytest.raises(fw.FlockwiseError, match="not UTF-8"):
        read_points("swarm.csv", "layout")


def test_layout_with_different_agent_count_is_rejected():
    with pytest.raises(fw.FlockwiseError, match="has 24 agents"):
        fw.Mobile(layout=REPOSITORY_ROOT / "datasets/grid.csv", agents=7)


def test_points_record_their_row_numbers():
    Path("ends.csv").write_text("Show\nx,y\n1,2\n\n3,4\n")
    assert list(read_points("ends.csv", "goals").labels) == ["row 3", "row 5"]


def test_error_for_empty_goals_file_names_the_setting():
    Path("ends.csv").write_text("x,y\n")
    with pytest.raises(fw.FlockwiseError, match=r"goals 'ends\.csv': there are no goals"):
        read_points("ends.csv", "goals")


def test_crazyswarm_layout_contains_only_enabled_robots():
    Path("crazyflies.yaml").write_text(CRAZYSWARM_YAML)
    assert fw.Mobile(layout="crazyflies.yaml").sample(1).positions.tolist() == [[[1, -2.5, 0], [0.1, 0, 0.5]]]
    points = read_points("crazyflies.yaml", "layout", flat=True)
    assert points.positions[1].tolist() == [0.1, 0, 0]
    assert points.labels == ("robot cf9", "robot cf5")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("robots:", "crazyflies:", "no 'robots:'"),
        ("true", "false", "no robot is enabled"),
        ("true", "ture", "robot cf9 needs 'enabled: true'"),
        ("cf2", "cf9", "line 5: 'cf9' is given twice"),
        ("initial_position", "position", "robot cf9 needs 'initial_position"),
        ("-2.5", "-2,5", r"robot cf9 .* not \[1, -2, 5, 0\]"),
        ("-2.5", ".nan", "robot cf9 .* finite"),
        ("  cf2", "\tcf2", "line 5 is not plain YAML"),
        ("true", "!!python/object/apply:bool [1]", "line 3 is not plain YAML"),
    ],
)
def test_invalid_crazyswarm_file_is_rejected(old, new, message):
    Path("swarm.yml").write_text(CRAZYSWARM_YAML.replace(old, new))
    with pytest.raises(fw.FlockwiseError, match=message):
        read_points("swarm.yml", "layout")
