import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewise.data.groups import groups_per_class, link_groups
from spikewise.study.splits import assign_folds, hold_out

seeded = settings(derandomize=True, deadline=None, max_examples=60)
seeds = st.integers(0, 2**16)
# Each sample is (subject, content, label), so subjects repeat, scans are copied and diagnoses change.
samples = st.lists(
    st.tuples(st.integers(0, 25), st.integers(0, 150), st.integers(0, 3)), min_size=1, max_size=50
)


def columns(rows):
    subjects, digests, labels = np.array(rows).T
    return subjects.astype(str), digests.astype(str), labels


def same(values):
    return values[:, None] == values[None, :]


@seeded
@given(samples)
def test_groups_are_the_closure_of_shared_subjects_and_shared_content(rows):
    subjects, digests, _ = columns(rows)
    linked = same(subjects) | same(digests)
    for _ in range(6):
        linked = linked @ linked
    assert (same(link_groups(subjects, digests)) == linked).all()


@seeded
@given(samples, st.integers(2, 6), seeds)
def test_no_subject_or_copy_is_in_two_folds(rows, folds, seed):
    subjects, digests, labels = columns(rows)
    assigned = assign_folds(labels, link_groups(subjects, digests), folds, seed)
    assert same(assigned)[same(subjects) | same(digests)].all()
    assert set(assigned) <= set(range(folds))


@seeded
@given(st.lists(st.integers(1, 30), min_size=2, max_size=4), st.integers(2, 6), seeds)
def test_folds_share_each_class_s_subjects_evenly(class_sizes, folds, seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(sum(class_sizes)), random.integers(1, 4, sum(class_sizes)))
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)[groups]
    assigned = assign_folds(labels, groups, folds, seed)
    counts = np.array(
        [
            groups_per_class(labels[assigned == k], groups[assigned == k], len(class_sizes))
            for k in range(folds)
        ]
    )
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(1)) <= 1


@seeded
@given(samples, st.floats(0, 0.5), seeds)
def test_holding_out_parts_the_indices_by_group_and_reads_no_other_label(rows, fraction, seed):
    subjects, digests, labels = columns(rows)
    groups = link_groups(subjects, digests)
    indices = np.flatnonzero(groups % 4 != 3)
    kept, held = hold_out(indices, labels, groups, fraction, seed)
    assert sorted([*kept, *held]) == list(indices)
    assert not set(groups[kept]) & set(groups[held])
    scrambled = np.where(groups % 4 == 3, 3 - labels, labels)
    assert list(hold_out(indices, scrambled, groups, fraction, seed)[1]) == list(held)


def test_a_class_gives_up_its_share_at_least_one_subject_and_never_its_last():
    labels = np.repeat([0, 1, 2], [40, 2, 1])
    everyone = np.arange(43)
    assert list(np.bincount(labels[hold_out(everyone, labels, everyone, 0.2, 0)[1]], minlength=3)) == [
        8,
        1,
        0,
    ]
    assert not len(hold_out(everyone, labels, everyone, 0, 0)[1])


def test_the_seed_decides_the_folds():
    groups = np.arange(40)
    first, again, other = (list(assign_folds(groups % 2, groups, 5, seed)) for seed in (0, 0, 1))
    assert first == again != other
