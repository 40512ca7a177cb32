import zipfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spikewise.data.archives import blocks, open_archive
from spikewise.data.cohort import read_cohort
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import pixels, write_npz


def all_images(arrays):
    return np.concatenate([arrays[f"{split}_images"] for split in ("train", "val", "test")])


@pytest.mark.parametrize(
    ("shape", "to_channels_first"),
    [
        ((8, 7), lambda images: images[:, None]),
        ((8, 7, 3), lambda images: images.transpose(0, 3, 1, 2)),
        ((3, 8, 7), lambda images: images),
        ((8, 7, 6), lambda images: images[:, None]),
        ((8, 7, 6, 2), lambda images: images.transpose(0, 4, 1, 2, 3)),
    ],
)
def test_2d_and_3d_layouts(tmp_path, monkeypatch, shape, to_channels_first):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 250)
    arrays = write_npz(tmp_path / "a.npz", shape)
    cohort = read_cohort(tmp_path / "a.npz")
    np.testing.assert_array_equal(cohort.archive.rows.read(range(12)), to_channels_first(all_images(arrays)))
    assert cohort.split.tolist() == ["train"] * 6 + ["val"] * 2 + ["test"] * 4
    assert (cohort.labels.tolist(), cohort.names[7], cohort.kind) == ([0, 1] * 6, "val/1", "arrays")


def test_column_major_images_one_hot_labels_and_class_names(tmp_path):
    arrays = write_npz(
        tmp_path / "a.npz",
        train_images=np.asfortranarray(pixels(6, 8, 8)),
        train_labels=np.eye(2)[[1, 1, 1, 0, 0, 0]],
        class_names=np.array(["zebra", "ant"]),
    )
    cohort = read_cohort(tmp_path / "a.npz")
    assert [cohort.classes[label] for label in cohort.labels[:6]] == ["ant"] * 3 + ["zebra"] * 3
    np.testing.assert_array_equal(cohort.archive.rows.read(range(12))[:, 0], all_images(arrays))


def test_the_cache_follows_the_content_and_survives_damage(tmp_path):
    write_npz(tmp_path / "a.npz")
    first = open_archive(tmp_path / "a.npz")
    assert open_archive(tmp_path / "a.npz") == first
    first.rows.file.write_bytes(b"cut")
    assert open_archive(tmp_path / "a.npz").rows.holds(12)
    changed = write_npz(tmp_path / "a.npz", train_images=pixels(6, 8, 8, seed=99))
    np.testing.assert_array_equal(
        open_archive(tmp_path / "a.npz").rows.read([0])[0, 0], changed["train_images"][0]
    )


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"train_labels": np.ones((6, 14))}, "multi-label"),
        ({"train_labels": np.linspace(0, 1, 6)}, "continuous"),
        ({"train_labels": np.zeros(5)}, "6 images but 5 labels"),
        ({"train_labels": np.array([{}] * 6)}, "pickled"),
        ({"test_labels": None}, "without labels"),
        ({"train_images": np.full((6, 8, 8), np.nan)}, "NaN"),
        ({"train_images": pixels(6, 64)}, "Save numbers of shape"),
        ({"val_images": pixels(2, 9, 9)}, "one type and shape"),
        ({"class_names": np.array(["one"])}, "outside its 1 class_names"),
        (dict.fromkeys(["train_images", "val_images", "test_images"]), "no train_images"),
    ],
)
def test_refusals(tmp_path, replaced, message):
    write_npz(tmp_path / "a.npz", **replaced)
    with pytest.raises(SpikewiseError, match=f"a.npz.*{message}"):
        read_cohort(tmp_path / "a.npz")


@pytest.mark.parametrize("shape", [(10**9, 2, 2), (10**6, 1000, 1000), (1, 30_000, 30_000)])
def test_an_outsized_array_is_refused_from_its_header(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("train_images.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(SpikewiseError, match="more than the limit"):
        open_archive(tmp_path / "a.npz")


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.floats(0, 1), st.none() | st.binary(min_size=1, max_size=1))
@example(0.875, b"\x01")  # an unknown compression method
def test_damage_is_refused_or_changes_no_image(tmp_path_factory, place, byte):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    originals = {image.tobytes() for image in all_images(write_npz(path))}
    content = path.read_bytes()
    at = int(place * (len(content) - 1))
    path.write_bytes(content[:at] + (byte + content[at + 1 :] if byte else b""))
    try:
        archive = open_archive(path)
    except SpikewiseError as error:
        assert str(path) in str(error)
    else:
        assert {image.tobytes() for image in archive.rows.read(range(len(archive.labels)))} <= originals
