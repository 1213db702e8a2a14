"""Nav2 maps: the map server's rules for pixels and poses, and the errors for invalid files."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import flockwise as fw
from flockwise.checkpoints.input_files import compute_file_digests
from flockwise.readers.nav2 import read_nav2_map
from tests.support.grid_maps import write_nav2_map

GRAY_LEVELS = np.array([[0, 25, 26, 63, 64, 191, 192, 205, 255]], np.uint8)
FREE_PIXELS = np.ones((8, 8), bool)


def list_free_levels(image, **entries):
    return GRAY_LEVELS[0, read_nav2_map(write_nav2_map(image, **entries)).is_free[:, 0]].tolist()


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({}, [192, 205, 255]),
        ({"free_thresh": 0.196}, [255]),
        ({"free_thresh": 0}, [255]),
        ({"mode": "Scale"}, [192, 205, 255]),
        ({"negate": 1}, [0, 25, 26, 63]),
        ({"negate": True}, [0, 25, 26, 63]),
        ({"mode": "raw"}, [0, 25]),
        ({"mode": "raw", "negate": 1}, [0, 25]),
    ],
    ids=str,
)
def test_cell_is_free_at_or_below_free_threshold(entries, expected):
    assert list_free_levels(Image.fromarray(GRAY_LEVELS), **entries) == expected


@pytest.mark.parametrize("image", ["map.pgm", "map.png", "map.bmp"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_image_formats_give_same_cells(image, mode):
    path = write_nav2_map(Image.fromarray(GRAY_LEVELS).convert(mode), image)
    assert read_nav2_map(path).is_free[:, 0].tolist() == [False] * 6 + [True] * 3


@pytest.mark.parametrize("name", ["map.pgm", "map.png"])
def test_16_bit_levels_are_scaled(name):
    path = write_nav2_map(Image.fromarray(257 * GRAY_LEVELS.astype(np.uint16)), name)
    assert read_nav2_map(path).is_free[:, 0].tolist() == [False] * 6 + [True] * 3


def test_pixel_with_any_transparency_is_blocked():
    alphas = np.where(GRAY_LEVELS == 205, 254, 255).astype(np.uint8)
    assert list_free_levels(Image.fromarray(np.dstack([GRAY_LEVELS, alphas]))) == [192, 255]
    palette_image = Image.fromarray(GRAY_LEVELS).convert("P")
    palette_image.info["transparency"] = 192
    assert list_free_levels(palette_image) == [205, 255]


def test_origin_is_pose_of_lower_left_corner():
    is_free = np.array([[False, False, True], [False, False, False]])
    grid = read_nav2_map(write_nav2_map(is_free, resolution=2, origin=[10, 20, math.pi / 2]))
    points = np.array([[7.0, 25.0], [9.0, 25.0], [15.0, 23.0], [7.0, 27.0]])
    assert grid.contains_points(points).tolist() == [True, False, False, False]


def test_image_path_is_relative_to_yaml_file(tmp_path, monkeypatch):
    write_nav2_map(FREE_PIXELS)
    monkeypatch.chdir(tmp_path.parent)
    assert read_nav2_map(tmp_path / "map.yaml").is_free.all()


def test_changed_image_changes_digest_and_episodes():
    scenario = fw.Navigation(map=write_nav2_map(FREE_PIXELS), agents=1)
    digests, boxes = compute_file_digests({"map": "map.yaml"}), scenario.sample(1).task["boxes"]
    Image.new("L", (20, 20), 255).save("map.png")
    assert compute_file_digests({"map": "map.yaml"}) != digests
    assert scenario.sample(1).task["boxes"].max() > 2 * boxes.max()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("resolution: 0.05", "", "it has no 'resolution:'"),
        ("resolution: 0.05", "resolution: 0", "'resolution' is invalid"),
        ("resolution: 0.05", "resolution: .nan", "'resolution' is invalid"),
        ("resolution: 0.05", "resolution: 0.1\nresolution: 0.05", "'resolution' is given twice"),
        ("- 0\n", "", r"'origin' is invalid: it must be \[x, y, yaw\]"),
        ("negate: 0", "negate: 0\nmode: binary", "'mode' is invalid"),
        ("negate: 0", "negate: [", "is not plain YAML"),
        ("negate: 0", "negate: 1", "it has no free cell"),
        ("free_thresh: 0.25", "free_thresh: 0.9", "free_thresh=0.9 exceeds occupied_thresh=0.65"),
        ("map.png", "other.png", "its image 'other.png' does not exist"),
        ("map.png", "map.yaml", "not a valid PGM, PNG or BMP file"),
    ],
)
def test_invalid_yaml_file_is_rejected(old, new, message):
    path = Path(write_nav2_map(FREE_PIXELS))
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(fw.FlockwiseError, match=f"^map 'map.yaml'.*{message}"):
        fw.Navigation(map=path)


@pytest.mark.parametrize(
    ("size", "message"),
    [(100, "cannot use its image"), (10_000, "past the limit of 67,108,864"), (10**6, "past the limit")],
)
def test_truncated_or_oversized_image_is_rejected(size, message):
    path = write_nav2_map(FREE_PIXELS, "map.pgm")
    Path("map.pgm").write_bytes(f"P5 {size} {size} 255\n".encode() + bytes(10))
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(map=path)


def test_image_without_yaml_file_is_rejected():
    with pytest.raises(fw.FlockwiseError, match="is an image, which has no scale; give the Nav2 YAML file"):
        fw.Navigation(map="map.PGM")
