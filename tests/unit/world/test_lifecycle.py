"""The distributions of start, reboot and dropout times."""

import pytest

import flockwise as fw
from tests.support.sample_statistics import assert_uncorrelated, assert_uniform


def sample_schedule(episode_count, **settings):
    scenario = fw.Static(**settings)
    return scenario.reset(scenario.sample(episode_count)).lifecycle


def test_start_steps_are_uniform_over_stagger_interval():
    schedule = sample_schedule(40, stagger=1.2)
    assert_uniform(schedule.start_step, range(1, 13))
    assert schedule.is_alive(12).all()
    assert schedule.is_alive(99).all()


@pytest.mark.parametrize(("setting", "field"), [("reboots", "reboot_step"), ("dropouts", "dropout_step")])
def test_fault_affects_exact_fraction_of_agents_at_uniform_steps_in_first_half(setting, field):
    fault_steps = getattr(sample_schedule(200, agents=40, steps=30, **{setting: 0.25}), field)
    has_fault = fault_steps.isfinite()
    assert has_fault.sum(1).tolist() == [10] * 200
    assert_uniform(has_fault.nonzero()[:, 1], range(40))
    assert_uniform(fault_steps[has_fault], range(1, 16))


def test_dropout_count_is_unbiased_in_small_swarm():
    counts = sample_schedule(1000, agents=3, steps=4, dropouts=0.1).dropout_step.isfinite().sum(1)
    assert counts.max() == 1
    assert counts.double().mean().item() == pytest.approx(0.3, abs=0.05)


def test_starts_reboots_and_dropouts_are_uncorrelated():
    schedule = sample_schedule(60, stagger=2, reboots=0.5, dropouts=0.5)
    has_reboot, has_dropout = schedule.reboot_step.isfinite(), schedule.dropout_step.isfinite()
    assert_uncorrelated(schedule.start_step, has_reboot, has_dropout)
    event_steps = schedule.start_step, schedule.reboot_step, schedule.dropout_step
    assert_uncorrelated(*(steps[has_reboot & has_dropout] for steps in event_steps))
