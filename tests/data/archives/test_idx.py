import gzip
import struct

import numpy as np
import pytest

from spikewise.data.cohort import read_cohort
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import pixels

IMAGES = pixels(7, 5, 4)
LABELS = [3, 10, 3, 0, 10, 0, 3]


def write_idx(folder, suffix=".gz", prefix=""):
    """2051 and 2049 are the magic numbers that MNIST's page gives."""
    for name, part in {"train": slice(5), "t10k": slice(5, None)}.items():
        count = len(LABELS[part])
        for kind, content in {
            "images-idx3": struct.pack(">4I", 2051, count, 5, 4) + IMAGES[part].tobytes(),
            "labels-idx1": struct.pack(">2I", 2049, count) + bytes(LABELS[part]),
        }.items():
            file = folder / f"{prefix}{name}-{kind}-ubyte{suffix}"
            file.write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize("suffixes", [[".gz"], [""], ["", ".gz"]])
def test_the_folder_or_any_of_its_files_gives_the_data_set(tmp_path, suffixes):
    for suffix in suffixes:
        write_idx(tmp_path, suffix)
    for data in (tmp_path, next(tmp_path.iterdir())):
        cohort = read_cohort(data)
        assert cohort.classes == ("0", "3", "10")
        assert [int(cohort.classes[label]) for label in cohort.labels] == LABELS
        assert cohort.split.tolist() == ["train"] * 5 + ["test"] * 2
        np.testing.assert_array_equal(cohort.archive.rows.read(range(7))[:, 0], IMAGES)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "no file of images"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "ends early"),
        (lambda file: file.write_bytes(b"<html>Not found, sorry</html>"), "does not begin"),
        (lambda file: file.write_bytes(struct.pack(">4I", 2051, 5, 30_000, 30_000)), "limit"),
        (lambda file: write_idx(file.parent, prefix="emnist-digits-"), "Keep one data set"),
    ],
)
def test_refusals(tmp_path, spoil, message):
    write_idx(tmp_path, "")
    spoil(tmp_path / "train-images-idx3-ubyte")
    with pytest.raises(SpikewiseError, match=message):
        read_cohort(tmp_path)
