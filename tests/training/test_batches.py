import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewise.training.batches import split_batches


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 300), st.integers(2, 40))
def test_each_sample_is_in_one_batch_and_none_is_alone(count, batch_size):
    batches = split_batches(np.arange(count), batch_size)
    assert np.concatenate(batches).tolist() == list(range(count))
    assert all(2 <= len(batch) <= max(3, batch_size) for batch in batches)
