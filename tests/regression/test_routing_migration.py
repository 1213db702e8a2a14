"""A checkpoint of format 2 with a map, which predates `scenario.routing`."""

import flockwise as fw
from flockwise.checkpoints.fingerprints import compute_scenario_digest
from tests.support.paths import STORED_DIRECTORY

RELEASED_DIGEST = "39978877a39d54f6"  # of the checkpoint's scenario, as release 0.2.0 computes it


def test_stored_scenario_with_map_keeps_routing_off_and_its_digest(monkeypatch):
    monkeypatch.chdir(STORED_DIRECTORY / "map-2")
    scenario = fw.load_checkpoint("navigator.ckpt").restore_scenario()
    assert scenario.map == "wall.csv"
    assert not scenario.routing
    assert compute_scenario_digest(scenario) == RELEASED_DIGEST


def test_stored_scenario_without_map_derives_routing_from_a_new_map():
    scenario = fw.load_checkpoint(STORED_DIRECTORY / "navigator-3.ckpt").scenario
    assert scenario.replace(map="sample:office.yaml", safe_distance=0.35).routing
