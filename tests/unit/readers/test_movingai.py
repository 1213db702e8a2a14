"""MovingAI maps and scenarios: cells, coordinates, agent counts, and the errors for invalid files."""

from pathlib import Path

import numpy as np
import pytest

import flockwise as fw
from flockwise.readers.movingai import read_movingai_map
from tests.support.grid_maps import write_movingai_map, write_movingai_scenario


@pytest.fixture
def files():
    return {
        "map": write_movingai_map(".G@.", "..TW", "...S"),
        "layout": write_movingai_scenario((4, 3), (0, 0, 2, 2), (1, 1, 0, 2), (1, 2, 1, 0)),
    }


def replace_text(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))


def test_only_dot_and_g_are_free(files):
    is_free = read_movingai_map(files["map"], 1).is_free
    assert is_free.T.tolist() == [[1, 1, 1, 0], [1, 1, 0, 0], [1, 1, 0, 1]]


@pytest.mark.parametrize(
    ("settings", "cell_size"), [({}, 0.15), ({"safe_distance": 2}, 3), ({"cell_size": 1}, 1)]
)
def test_scenario_gives_cell_centres_with_y_counted_from_top(files, settings, cell_size):
    episodes = fw.Navigation(**files, **settings, agents=2).sample(1)
    np.testing.assert_allclose(episodes.positions[0] / cell_size, [[0.5, 2.5], [1.5, 1.5]])
    np.testing.assert_allclose(episodes.task["goals"][0] / cell_size, [[2.5, 0.5], [0.5, 0.5]])


def test_scenario_limits_but_does_not_raise_agent_count(files):
    assert fw.Navigation(**files).agents == 3
    assert fw.Navigation(agents=2).replace(**files).agents == 2
    layout = write_movingai_scenario((40, 1), *((x, 0, x, 0) for x in range(40)))
    assert fw.Navigation(map=write_movingai_map("." * 40), layout=layout).agents == 32


def test_bom_crlf_spaces_and_empty_rows_do_not_change_episode(files):
    expected = fw.Navigation(**files).sample(1).to_tensors()
    for path in map(Path, files.values()):
        text = (
            path.read_text().replace("\t", " ").replace("\n", " \r\n\r\n").replace("version 1", "Version 1.0")
        )
        path.write_text(text, encoding="utf-8-sig", newline="")
    np.testing.assert_equal(
        {name: array.numpy() for name, array in fw.Navigation(**files).sample(1).to_tensors().items()},
        {name: array.numpy() for name, array in expected.items()},
    )


@pytest.mark.parametrize(
    ("field", "old", "new", "message"),
    [
        ("map", "type octile\n", "", "does not start with the rows 'type octile'"),
        ("map", "width", "height", "does not start with the rows"),
        ("map", "height 3", "height 3000000000", "height 3000000000, but the map has 3 rows"),
        ("map", "..TW", "..T", "width 4, but row 6 has 3 cells"),
        ("map", "...S", "@..S", "the goal in row 3 is in an occupied or unknown cell"),
        ("map", ".G@.", "@G@.", "the start in row 2 is in an occupied or unknown cell"),
        ("layout", "version 1", "version 2", "does not start with 'version 1'"),
        ("layout", "\t1\t1\t", "\t1\t-1\t", "row 3 must have bucket, map"),
        ("layout", "\t1\t1\t", "\t1\t3\t", "row 3 has a cell outside the map of 4 × 3"),
        ("layout", "\t1\t1\t", "\t0\t0\t", "row 2 and row 3 are 0 m apart"),
        ("layout", "grid.map", "other.map", "row 3 is for another map than row 2"),
        ("layout", "\t0\t2\t1.5", "\t3\t0\t1.5", "the goal in row 3 is unreachable from its start"),
    ],
)
def test_invalid_file_is_rejected(files, field, old, new, message):
    replace_text(files[field], old, new)
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(**files)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agents": 4}, r"scenario\.agents=4, but layout 'grid\.scen' has 3 agents"),
        ({"map": None}, r"set scenario\.map to the path of 'grid\.map'"),
        ({"goals": "goals.csv"}, r"supplies the goals; remove scenario\.goals"),
        ({"layout": None, "goals": "grid.scen"}, "only scenario=navigation reads, as its layout"),
        ({"layout": None, "map": "grid.scen"}, r"give it as scenario\.layout"),
        ({"dimensions": 3}, "is a 2-D grid"),
    ],
)
def test_conflicting_settings_are_rejected(files, settings, message):
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(**files | settings)


def test_map_of_another_size_is_rejected(files):
    write_movingai_map("....", "....")
    with pytest.raises(fw.FlockwiseError, match=r"'grid\.map' of 4 × 3 cells, but map .* has 4 × 2"):
        fw.Navigation(**files)
