"""Small data sets for tests. Reading a cohort opens no scan, so empty files often do."""

import numpy as np
from PIL import Image


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def write_image(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


def write_npz(path, shape=(8, 8), **replaced):
    """Six, two and four images with alternating labels. Returns the arrays."""
    arrays = {}
    for split, count in {"train": 6, "val": 2, "test": 4}.items():
        arrays[f"{split}_images"] = pixels(count, *shape, seed=count)
        arrays[f"{split}_labels"] = np.arange(count, dtype=np.uint8)[:, None] % 2
    arrays = {name: array for name, array in (arrays | replaced).items() if array is not None}
    np.savez_compressed(path, **arrays)
    return arrays


def labels_by_name(cohort):
    return {name: cohort.classes[label] for name, label in zip(cohort.names, cohort.labels, strict=True)}
