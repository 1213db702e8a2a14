"""`RESULTS_VERSION`, which invalidates caches and reusable runs, increases whenever results change."""

import pytest

from flockwise.checkpoints.fingerprints import RESULTS_VERSION
from flockwise.config.registry import MODELS, SCENARIOS
from tests.support.result_snapshots import CASES, read_snapshot

UPDATE_COMMAND = "python -m tests.support.result_snapshots"
RELATIVE_TOLERANCE = 1e-4  # covers the rounding differences between instruction sets


def test_snapshot_has_the_current_version_and_cases():
    snapshot = read_snapshot()
    message = f"the snapshot is out of date; run `{UPDATE_COMMAND}`"
    assert (snapshot["version"], snapshot["results"].keys()) == (RESULTS_VERSION, CASES.keys()), message


def test_cases_cover_all_built_in_scenarios_and_models():
    assert CASES.keys() >= {f"baselines/{name}" for name in SCENARIOS.built_in}
    assert CASES.keys() >= {f"training/{name}" for name in MODELS.built_in}


@pytest.mark.parametrize("name", CASES)
def test_results_match_the_snapshot(name):
    expected = read_snapshot()["results"][name]
    assert CASES[name]() == pytest.approx(expected, rel=RELATIVE_TOLERANCE, abs=1e-6), (
        f"the results of '{name}' have changed. If that is intended, increment RESULTS_VERSION in "
        f"src/flockwise/checkpoints/fingerprints.py, and then run `{UPDATE_COMMAND}`"
    )
