import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewise.training.batches import load_batches, read_ahead, split_batches
from tests.training.toys import bright_halves


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 300), st.integers(2, 40))
def test_each_sample_is_in_one_batch_and_none_is_alone(count, batch_size):
    batches = split_batches(np.arange(count), batch_size)
    assert np.concatenate(batches).tolist() == list(range(count))
    assert all(2 <= len(batch) <= max(3, batch_size) for batch in batches)


def test_reading_runs_ahead_by_no_more_than_asked_and_keeps_the_order():
    done = [threading.Event() for _ in range(10)]

    def read(item):
        assert item or done[2].wait(60)  # the first ends after the third
        done[item].set()
        return item

    items = read_ahead(read, range(10), ahead=3)
    assert next(items) == 0
    assert done[3].wait(60) and not done[4].is_set()
    assert list(items) == list(range(1, 10))


def test_another_device_gets_each_batch_and_the_readers_error():
    samples, _ = bright_halves(count=8)
    batches = load_batches(samples, [np.arange(3), np.arange(3, 5), np.array([8])], torch.device("meta"))
    assert [(len(batch), batch.is_meta) for batch in (next(batches), next(batches))] == [(3, True), (2, True)]
    with pytest.raises(IndexError):
        next(batches)
