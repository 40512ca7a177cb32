"""A tiny task that a tiny network learns in a few epochs."""

import hashlib

import numpy as np
import torch

from spikewise.training.fit import fit
from spikewise.training.recipe import Recipe

TINY = {"width": 16, "depth": 1, "heads": 2, "steps": 2}


class ArraySamples:
    """Samples in memory that remember which of them were read."""

    def __init__(self, array):
        self.array, self.shape, self.read = array, array.shape[1:], set()
        self.fingerprint = hashlib.sha256(array.tobytes()).hexdigest()

    def __len__(self):
        return len(self.array)

    def batch(self, indices):
        self.read.update(np.asarray(indices).tolist())
        return self.array[indices]


def bright_halves(count=48, shape=(1, 12, 12)):
    """Noise in which class 0 has a bright upper half and class 1 a bright lower half."""
    labels = np.arange(count) % 2
    images = 0.4 * np.random.default_rng(0).random((count, *shape), dtype=np.float32)
    images[labels == 0, :, : shape[1] // 2] += 0.6
    images[labels == 1, :, shape[1] // 2 :] += 0.6
    return ArraySamples(images), labels


def fit_toy(checkpoint, *, model="vt-snn-xnor", settings=TINY, data=None, train=32, validation=8, **options):
    """Fit on the first `train` samples and validate on the next. Other keywords go to `fit` or the recipe."""
    samples, labels = data or bright_halves()
    given = {key: options.pop(key) for key in list(options) if key not in Recipe.model_fields}
    recipe = Recipe(**{"epochs": 3, "batch_size": 16} | options)
    parts = np.arange(train), np.arange(train, train + validation)
    keywords = {"seed": 0, "checkpoint": checkpoint, "device": "cpu"} | given
    return fit(model, settings, recipe, samples, labels, 2, *parts, **keywords)


def same_weights(first, second):
    one, other = first.model.state_dict(), second.model.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def same_run(first, second):
    facts = [(run.history, run.epoch, run.threshold, run.notes) for run in (first, second)]
    return same_weights(first, second) and facts[0] == facts[1]
