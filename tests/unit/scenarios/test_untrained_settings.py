"""Detection of settings that lie outside a policy's training variations."""

import pytest

import flockwise as fw
from flockwise.scenarios.variations import find_untrained_settings


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"steps": 7, "guard": True}, {}),
        ({"agents": 20, "latency": 0.25}, {}),
        ({"agents": 20, "latency": 0.1}, {"latency": 0.1}),
        ({"agents": 4}, {"agents": 4}),
        ({"launch": "rest"}, {}),
        ({"agents": 20, "latency": 0.25, "launch": "rest"}, {"launch": "rest"}),
    ],
)
def test_settings_count_as_trained_only_within_a_single_variation(settings, expected):
    variations = [{"agents": [5, 50], "latency": [0, [0.2, 0.3]]}, {"launch": ["flying", "rest"]}]
    assert find_untrained_settings(fw.Mobile(**settings), fw.Mobile(), variations) == expected
