import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

from spikewise.data import samples as samples_module
from spikewise.data.cohort import read_cohort
from spikewise.data.prepare import ScanSettings, prepare_scans
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import load_samples
from spikewise.data.stores import ImageFiles, PackedRows
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import pixels, touch, write_image, write_lines, write_npz
from tests.data.scan_builders import write_standard_scan

STANDARD = ScanSettings(space="standard", voxel_size=8)


def load(data, channels=None, **options):
    return load_samples(read_cohort(data, channels=channels), STANDARD, jobs=1, **options)


def write_images(folder, *shapes):
    for index, shape in enumerate(shapes):
        write_image(folder / "ab"[index > 0] / f"{index}.png", pixels(*shape, seed=index))
    return folder


def test_a_batch_holds_the_rows_asked_for_from_0_to_1(tmp_path):
    images = write_npz(tmp_path / "a.npz", (8, 7, 3))["train_images"]
    samples = pickle.loads(pickle.dumps(load(tmp_path / "a.npz")))
    batch = samples.batch(np.array([4, 0, 4]))
    assert (batch.dtype, len(samples), samples.shape) == (np.float32, 12, (3, 8, 7))
    np.testing.assert_allclose(batch, images[[4, 0, 4]].transpose(0, 3, 1, 2) / 255, rtol=1e-6)
    assert Preprocessing.model_validate_json(samples.preprocessing.model_dump_json()) == samples.preprocessing


def test_other_numbers_are_scaled_by_the_training_part_alone(tmp_path):
    train = np.linspace(-100, 300, 6 * 64).reshape(6, 8, 8)
    write_npz(tmp_path / "a.npz", train_images=train, val_images=train[:2], test_images=train[2:] + 400)
    samples = load(tmp_path / "a.npz")
    assert (samples.batch([0]).min(), samples.batch([5]).max(), samples.batch([11]).max()) == (0, 1, 2)
    with pytest.raises(SpikewiseError, match="one scale"):
        load(tmp_path / "a.npz", preprocessing=Preprocessing(kind="arrays", shape=(1, 8, 8)))


def test_2d_arrays_are_resized_and_volumes_are_not(tmp_path):
    write_npz(tmp_path / "a.npz", train_images=np.full((6, 8, 8), 51, np.uint8))
    np.testing.assert_allclose(
        load(tmp_path / "a.npz", image_size=12).batch([1]), np.full((1, 1, 12, 12), 0.2)
    )
    write_npz(tmp_path / "b.npz", (8, 8, 8))
    with pytest.raises(SpikewiseError, match="2D images are resized"):
        load(tmp_path / "b.npz", image_size=12)


def test_memory_follows_the_batch_not_the_archive(tmp_path):
    np.savez_compressed(
        tmp_path / "a.npz", images=np.zeros((2000, 224, 224), np.uint8), labels=np.arange(2000) % 2
    )
    tracemalloc.start()
    samples = load(tmp_path / "a.npz")
    for start in range(0, 2000, 20):
        samples.batch(range(start, start + 20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 224 * 224 / 2


@pytest.mark.parametrize(
    ("shapes", "size", "shape"),
    [
        ([(6, 9), (6, 9)], None, (1, 6, 9)),
        ([(6, 9), (20, 12, 3), (40, 30)], None, (3, 12, 12)),
        ([(448, 300), (448, 300)], None, (1, 224, 150)),
        ([(6, 9), (6, 9)], 16, (1, 16, 16)),
    ],
)
def test_images_get_one_shape(tmp_path, shapes, size, shape):
    assert load(write_images(tmp_path, *shapes), image_size=size).batch([0, 1]).shape == (2, *shape)


def test_streamed_images_equal_packed_ones(tmp_path, monkeypatch):
    packed = load(write_images(tmp_path, (6, 9), (20, 12, 3), (40, 30)))
    monkeypatch.setattr(samples_module, "MAX_PACKED_BYTES", 0)
    streamed = load(tmp_path)
    assert (type(packed.store), type(streamed.store)) == (PackedRows, ImageFiles)
    np.testing.assert_array_equal(packed.batch([2, 0, 1]), streamed.batch([2, 0, 1]))


def test_copies_share_a_digest_and_a_changed_image_is_noticed(tmp_path):
    write_image(write_images(tmp_path, (6, 9), (6, 9)) / "b/copy.bmp", np.dstack([pixels(6, 9)] * 3))
    before = load(tmp_path)
    assert before.digests[0] == before.digests[2] != before.digests[1]
    write_image(tmp_path / "a/0.png", np.zeros((6, 9), np.uint8))
    after = load(tmp_path)
    assert after.fingerprint != before.fingerprint and not after.batch([0]).any()


def test_scans_stack_their_contrasts_and_keep_their_values(tmp_path):
    a, b, c = (write_standard_scan(tmp_path / f"{seed}.nii", seed) for seed in range(3))
    table = write_lines(tmp_path / "t.csv", "t1,t2,label", "0.nii,1.nii,x", "2.nii,0.nii,y")
    samples = load(table, channels=["t1", "t2"])
    alone = [np.load(scan.file)[0] for scan in prepare_scans([(c,), (a,), (b,)], STANDARD)]
    assert samples.shape == (2, *STANDARD.shape)
    np.testing.assert_array_equal(samples.batch([1, 0]), [alone[:2], alone[1:]])
    with pytest.raises(SpikewiseError, match="trained on t1, t2"):
        load(table, channels=["t1"], preprocessing=samples.preprocessing)


def test_one_error_lists_every_unusable_sample_by_row(tmp_path):
    good = write_standard_scan(touch(tmp_path, "empty.nii") / "good.nii.gz")
    (tmp_path / "cut.nii.gz").write_bytes(good.read_bytes()[:900])
    table = write_lines(tmp_path / "t.csv", "path,label", "empty.nii,x", "good.nii.gz,y", "cut.nii.gz,y")
    with pytest.raises(SpikewiseError, match=r"(?s)2 problems.*row 2: .*empty\.nii.*row 4: .*cut\.nii"):
        load(table)
    shutil.copy(good, touch(tmp_path, "images/a/1.png", "images/b/0.png") / "images/b/2.jpg")
    with pytest.raises(SpikewiseError, match="3 problems"):
        load(tmp_path / "images")


def test_a_model_of_another_kind_of_data_is_refused(tmp_path):
    scans = Preprocessing(kind="scans", shape=(1, *STANDARD.shape), scans=STANDARD)
    with pytest.raises(SpikewiseError, match="cannot take images"):
        load(write_images(tmp_path, (6, 9), (6, 9)), preprocessing=scans)
