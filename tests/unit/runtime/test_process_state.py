"""Restoration of process-wide state after concurrent use."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch

import flockwise as fw

TIMEOUT_SECONDS = 60


def test_overlapping_threads_restore_warning_filters(monkeypatch):
    """The first thread to enter `ignore_warnings` is also the first to exit it."""
    original_load = torch.load
    first_entered, second_entered, first_exited = (threading.Event() for _ in range(3))
    event_pairs = iter([(first_entered, second_entered), (second_entered, first_exited)])

    def load_after_event(*arguments, **options):
        entered_event, awaited_event = next(event_pairs)
        entered_event.set()
        assert awaited_event.wait(TIMEOUT_SECONDS)
        return original_load(*arguments, **options)

    fw.load_checkpoint("pretrained:mobile")  # libraries add filters when they are first imported
    expected_filters = list(warnings.filters)
    monkeypatch.setattr(torch, "load", load_after_event)
    with ThreadPoolExecutor(2) as executor:
        first = executor.submit(fw.load_checkpoint, "pretrained:mobile")
        assert first_entered.wait(TIMEOUT_SECONDS)
        second = executor.submit(fw.load_checkpoint, "pretrained:mobile")
        first.result()
        first_exited.set()
        second.result()
    assert warnings.filters == expected_filters
