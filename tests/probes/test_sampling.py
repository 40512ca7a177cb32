import numpy as np

from spikewise.data.preprocessing import Preprocessing
from spikewise.probes import sampling

PREPROCESSING = Preprocessing(kind="arrays", shape=(1, 8, 8))


def drawn_rows(tmp_path, count):
    """Draw from an archive in which each image is filled with its row number."""
    images = np.arange(200, dtype=np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    np.savez(tmp_path / "rows.npz", train_images=images, train_labels=np.arange(200)[:, None] // 100)
    samples, total = sampling.draw_samples(tmp_path / "rows.npz", None, PREPROCESSING, count)
    assert total == 200
    return [round(255 * sample.max()) for sample in samples]


def test_the_draw_is_repeatable_and_covers_data_that_is_sorted_by_class(tmp_path):
    rows = drawn_rows(tmp_path, 60)
    assert rows == drawn_rows(tmp_path, 60) and len(set(rows)) == 60
    assert 20 <= sum(row >= 100 for row in rows) <= 40


def test_a_small_set_is_taken_whole_in_a_mixed_order(tmp_path):
    rows = drawn_rows(tmp_path, 256)
    assert sorted(rows) == list(range(200)) and max(rows[:16]) >= 100


def test_the_draw_stays_within_its_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_VALUES", 10 * 64)
    assert len(drawn_rows(tmp_path, 256)) == 10
