from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewise.data.export import ENDINGS, distinct_names
from spikewise.data.pictures import draw_scan
from tests.data.scan_builders import standard_brain


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/one.nii.gz", "y/two.mgz"], ["one", "two"]),
        (["d/a/T1.nii.gz", "d/b/T1.nii.gz", "d/b/T2.nii"], ["a_T1", "b_T1", "T2"]),
        (["a/anat/T1.nii", "b/anat/t1.nii"], ["a_anat_T1", "b_anat_t1"]),
        (["T1.nii", "T1.mgz"], ["T1", "T1_2"]),
        (["T1.nii", "T1_mask.nii"], ["T1", "T1_mask_2"]),
    ],
)
def test_names_are_as_short_as_they_can_be(paths, names):
    assert distinct_names([Path(path) for path in paths]) == names


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a", "A", "a_a", "a_2", "a_mask"]), min_size=1, max_size=3)))
def test_no_two_outputs_share_a_file_even_where_case_is_ignored(parts):
    names = distinct_names([Path("/".join(path) + ".nii") for path in parts])
    assert len({(name + ending).lower() for name in names for ending in ENDINGS}) == 3 * len(parts)


def test_the_picture_has_left_on_the_left():
    last_panel = np.asarray(draw_scan(standard_brain(atrophy=0.8), 8, "caption"))[:, -192:]
    assert last_panel[:, :96].mean() < 0.8 * last_panel[:, 96:].mean()
