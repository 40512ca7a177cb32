"""The part of `benchmarks.commands` that needs torch: its synthetic data, and the timing of an epoch."""

from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from benchmarks.inputs import CIFAR_SHAPE, synthetic_images, synthetic_scans
from benchmarks.timing import race, ratios
from spikewise.data.cohort import read_cohort
from spikewise.data.prepare import ScanSettings
from spikewise.data.samples import load_samples
from spikewise.models.registry import create_model
from spikewise.training.augment import augment
from spikewise.training.batches import load_batches, split_batches
from spikewise.training.fit import settings_for_data
from spikewise.training.recipe import default_recipe
from spikewise.training.trainer import Trainer

MODEL = "vt-snn-xnor"


def write_scans(folder: Path, count: int, voxel_size: float) -> list[Path]:
    """Different scans in standard space."""
    folder.mkdir()
    files = [folder / f"sub-{number}.nii.gz" for number in range(count)]
    affine = ScanSettings(voxel_size=voxel_size).affine
    for number, file in enumerate(files):
        nib.Nifti1Image(synthetic_scans(1, voxel_size, seed=number)[0, 0].numpy(), affine).to_filename(file)
    return files


def write_images(file: Path, count: int) -> None:
    pixels = (255 * synthetic_images(count, CIFAR_SHAPE)).byte().movedim(1, -1).numpy()
    np.savez(file, train_images=pixels, train_labels=np.arange(count)[:, None] % 10)


def loading_share(data: Path, voxel_size: float, rounds: int) -> list[float]:
    """The time to load and augment an epoch's batches, as a share of the epoch, with the default recipe."""
    cohort = read_cohort(data)
    samples = load_samples(cohort, ScanSettings(space="standard", voxel_size=voxel_size))
    classes, rows = len(cohort.classes), np.random.default_rng(0).permutation(len(cohort))
    recipe = default_recipe(MODEL, samples.shape, len(rows), classes)
    model = create_model(MODEL, **settings_for_data(MODEL, {}, samples.shape, classes))
    trainer = Trainer(model, recipe, samples, cohort.labels, classes, rows, seed=0)

    def feed() -> None:
        for images in load_batches(samples, split_batches(rows, recipe.batch_size), torch.device("cpu")):
            augment(images, torch.full((len(images), classes), 1 / classes), recipe, 1)

    trainer.train_epoch(1)
    times = race({"feed": feed, "epoch": lambda: trainer.train_epoch(2)}, rounds)
    return ratios(times["feed"], times["epoch"])
