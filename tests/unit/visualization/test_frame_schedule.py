"""The steps that an animation shows."""

import pytest

from flockwise.visualization.frame_schedule import schedule_frames
from flockwise.visualization.history import EpisodeHistory
from tests.support.custom_tasks import StaticFormation
from tests.support.figures import simulate_expert

STEP_COUNT = 200


@pytest.fixture(scope="module")
def trajectory():
    return simulate_expert(StaticFormation, steps=STEP_COUNT)


def test_steps_between_last_arrival_and_final_step_are_skipped(trajectory):
    history = EpisodeHistory(trajectory)
    last_arrival_step = history.arrived.all(1).argmax()
    assert 20 < last_arrival_step < 100
    assert list(schedule_frames(history)) == [*range(last_arrival_step + 1), STEP_COUNT - 1]


def test_late_arrival_is_fast_forwarded(trajectory):
    history = EpisodeHistory(trajectory)
    history.arrived[:180, 0] = False
    frames = schedule_frames(history)
    tail_steps = [step for step in frames if 100 < step < STEP_COUNT - 1]
    assert 5 < len(tail_steps) < 20 and tail_steps[-1] >= 180
    assert all(frames[step].is_fast_forward for step in tail_steps)
    assert not frames[10].is_fast_forward
