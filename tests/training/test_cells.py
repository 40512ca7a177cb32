import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter
from sklearn.metrics import roc_auc_score

import spikewise as sw
from spikewise.training import cells
from spikewise.training.cells import fit_cells, fit_levels
from tests.training.toys import TINY, ArraySamples, fit_toy

SHAPE = (12, 10, 11)


def cohort(count=80, channels=1, seed=0):
    """Class 1 is a little darker in one corner of its last channel."""
    labels = np.arange(count) % 2
    images = np.random.default_rng(seed).uniform(0.5, 1.5, (count, channels, *SHAPE)).astype(np.float32)
    images[labels == 1, -1, :4, :4, :4] *= 0.8
    return ArraySamples(images), labels


def fitted(samples, labels, count, initial=None):
    model = sw.create_model(
        "vt-snn-xnor", in_channels=samples.shape[0], input_shape=SHAPE, levels=True
    ).eval()
    fit_levels(model, samples, np.arange(count))
    fit_cells(model, samples, labels, np.arange(len(labels)), np.arange(count), initial)
    return model


def auc(model, samples, labels):
    logits = model.early_head(model.encode(torch.from_numpy(samples.array))).detach()
    return roc_auc_score(labels, logits.mean(0).diff()[:, 0])


def test_the_first_step_counts_the_voxels_above_each_quantile():
    samples, labels = cohort(8)
    samples.array[..., :3] = 0
    counts = fitted(samples, labels, 8).encode(torch.from_numpy(samples.array))[0].sum((0, 1, 2, 3))
    blurred = uniform_filter(samples.array.astype(float), (1, 1, 3, 3, 3), mode="constant")
    foreground = np.tile([np.sum(blurred > 1e-9), np.sum(samples.array > 0)], 4)
    assert counts.numpy() / foreground == pytest.approx(1 - (np.arange(8) + 0.5) / 8, abs=0.005)


@pytest.mark.parametrize(("channels", "scale"), [(1, 1), (1, 1000), (1, -0.01), (3, 1)])
def test_a_faint_local_effect_is_found_in_any_channel_and_on_any_scale(channels, scale):
    (samples, labels), (fresh, truth) = cohort(channels=channels), cohort(channels=channels, seed=1)
    samples.array *= scale
    fresh.array *= scale
    assert auc(fitted(samples, labels, 60), fresh, truth) > 0.9


def test_blocks_of_the_gram_matrix_join_to_the_whole(monkeypatch):
    samples, labels = cohort(30)
    monkeypatch.setattr(cells, "_scales", lambda counts: torch.ones(counts[0].numel()))
    whole = fitted(samples, labels, 30).early_head[1].weight
    monkeypatch.setattr(cells, "_BLOCK", 8)
    assert torch.allclose(
        fitted(samples, labels, 30).early_head[1].weight, whole, atol=1e-3 * whole.max().item()
    )


def test_an_earlier_head_helps_a_tiny_cohort():
    earlier, tiny, fresh = fitted(*cohort(), 80).state_dict(), cohort(6, seed=1), cohort(seed=2)
    assert auc(fitted(*tiny, 6), *fresh) < 0.9 < auc(fitted(*tiny, 6, earlier), *fresh)


def test_training_leaves_the_cells_as_they_were_fitted_and_reads_no_other_sample(tmp_path):
    samples, labels = cohort()
    settings = TINY | {"steps": 4, "width": 64}
    model = fit_toy(tmp_path / "checkpoint", data=(samples, labels), settings=settings, epochs=1).model
    assert samples.read == set(range(40))
    expected = fitted(samples, labels, 32).state_dict()
    for name in ("stem.0.weight", "stem.0.bias", "early_head.0.means", "early_head.1.weight"):
        assert torch.equal(model.state_dict()[name], expected[name])
