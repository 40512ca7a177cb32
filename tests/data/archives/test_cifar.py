import pickle
import struct
import tarfile

import numpy as np
import pytest

from spikewise.data.archives import cifar
from spikewise.data.cohort import read_cohort
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import pixels

NAMES = ["apple", "bed", "camel"]
IMAGES = pixels(12, 3, 32, 32)
LABELS = [2, 0, 1, 1, 0, 2, 2, 2, 0, 1, 1, 0]


def python2(fields):
    """Protocol 2 as Python 2 wrote the official files: byte strings, and a NumPy array by reduction."""

    def encode(value):
        if isinstance(value, int):
            return b"M" + struct.pack("<H", value)
        if isinstance(value, list):
            return b"]q\x02(" + b"".join(map(encode, value)) + b"e"
        if isinstance(value, np.ndarray):
            start = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01"
            shape = b"".join(map(encode, value.shape)) + b"\x86"
            dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
            dtype += b"J\xff\xff\xff\xff" * 2 + b"K\x00tb"
            return start + shape + dtype + b"\x89T" + struct.pack("<I", value.size) + value.tobytes() + b"tb"
        return b"U" + bytes([len(value)]) + value.encode()

    return b"\x80\x02}q\x01(" + b"".join(encode(key) + encode(value) for key, value in fields.items()) + b"u."


def write_cifar(root, hundred, dump):
    """The Python version, or the binary one if `dump` is None."""
    folder = root / "cifar-10-unpacked"
    folder.mkdir()
    fine = "fine_" if hundred else ""
    parts = {f"data_batch_{n + 1}": slice(2 * n, 2 * n + 2) for n in range(5)} | {"test_batch": slice(10, 12)}
    for name, part in ({"train": slice(10), "test": slice(10, 12)} if hundred else parts).items():
        labels, rows = LABELS[part], IMAGES[part].reshape(-1, 3072)
        if dump:
            fields = {"filenames": [f"{n}.png" for n in range(len(labels))], f"{fine}labels": labels}
            (folder / name).write_bytes(dump(fields | {"coarse_labels": [1] * len(labels), "data": rows}))
        else:
            records = (
                b"\1" * hundred + bytes([n]) + row.tobytes() for n, row in zip(labels, rows, strict=True)
            )
            (folder / f"{name}.bin").write_bytes(b"".join(records))
    if dump:
        meta = {"num_vis": 3072, f"{fine}label_names": NAMES, "coarse_label_names": ["x", "y"]}
        (folder / ("meta" if hundred else "batches.meta")).write_bytes(dump(meta))
    else:
        (folder / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text(
            "\n".join(NAMES) + "\n\n"
        )
    return folder


def pack(folder):
    with tarfile.open(folder.parent / "cifar-10.tar.gz", "w:gz") as archive:
        for file in sorted(folder.iterdir(), reverse=True):
            archive.add(file, f"{folder.name}/{file.name}")
    return folder.parent / "cifar-10.tar.gz"


@pytest.mark.filterwarnings("ignore")
def test_the_tests_python2_writer_is_a_real_pickle():
    loaded = pickle.loads(python2({"labels": LABELS, "data": IMAGES.reshape(12, -1)}), encoding="latin1")
    assert loaded["labels"] == LABELS
    np.testing.assert_array_equal(loaded["data"], IMAGES.reshape(12, -1))


@pytest.mark.parametrize("hundred", [False, True])
@pytest.mark.parametrize("dump", [None, python2, lambda x: pickle.dumps(x, 0), lambda x: pickle.dumps(x, 4)])
def test_every_version_packed_or_not(tmp_path, hundred, dump):
    folder = write_cifar(tmp_path, hundred, dump)
    for data in (folder, pack(folder), tmp_path):
        cohort = read_cohort(data)
        assert (list(cohort.classes), cohort.labels.tolist()) == (NAMES, LABELS)
        assert cohort.split.tolist() == ["train"] * 10 + ["test"] * 2
        np.testing.assert_array_equal(cohort.archive.rows.read(range(12)), IMAGES)


def test_nothing_in_a_pickle_runs(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    folder = write_cifar(tmp_path, True, python2)
    (folder / "train").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(SpikewiseError, match="damaged"):
        read_cohort(folder)
    assert not (tmp_path / "ran").exists()


def test_incomplete_and_outsized_downloads_are_refused(tmp_path, monkeypatch):
    folder = write_cifar(tmp_path, False, None)
    archive = pack(folder)
    (folder / "data_batch_3.bin").unlink()
    with pytest.raises(SpikewiseError, match=r"lacks CIFAR's data_batch_3\.bin"):
        read_cohort(folder)
    content = archive.read_bytes()
    for damaged in (content[:20_000], content[:20_000] + b"flip" + content[20_004:]):
        archive.write_bytes(damaged)
        with pytest.raises(SpikewiseError, match="damaged"):
            read_cohort(archive)
    monkeypatch.setattr(cifar, "MAX_PIECE_BYTES", 5000)
    with pytest.raises(SpikewiseError, match="limit"):
        read_cohort(archive)
