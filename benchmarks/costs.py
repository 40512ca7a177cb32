"""CPU seconds for each sample on one thread, to size a large run: `python -m benchmarks.costs TABLE`.

TABLE lists raw heads in a `path` column. The photograph is Matplotlib's sample, at ImageNet's usual size.
"""

import sys
import time
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image

from benchmarks.machine import describe
from benchmarks.timing import Work, figure, print_header, print_row
from spikewise.data.prepare import ScanSettings, prepare_scans
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import Samples
from spikewise.data.stores import ArrayFiles, ImageFiles
from spikewise.data.tables import read_table
from spikewise.models.registry import create_model
from spikewise.training.fit import settings_for_data, step_logits
from spikewise.training.recipe import Recipe, default_recipe
from spikewise.training.trainer import Trainer

COHORT = 50_000
IMAGENET = Path(__file__).parents[1] / "recipes" / "xnor-imagenet-vit-8-384.toml"
_SCANS, _PHOTOS, _ROUNDS = 16, 2, 2


def cpu_seconds(work: Work) -> float:
    """The least of a few rounds, after one that loads the kernels."""
    times = []
    for _ in range(1 + _ROUNDS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times[1:])


def print_costs(title: str, name: str, recipe: Recipe, samples: Samples, classes: int) -> None:
    indices = np.arange(len(samples))
    model = create_model(name, **settings_for_data(name, {}, samples.shape, classes))
    trainer = Trainer(model, recipe, samples, indices % 2, classes, indices, seed=0)
    costs = [cpu_seconds(lambda: samples.batch(indices)), cpu_seconds(lambda: trainer.train_epoch(1))]
    finished = trainer.finished_model()
    costs.append(cpu_seconds(lambda: step_logits(finished, samples, indices, recipe.batch_size)))
    milliseconds = [figure(1000 * cost / len(samples)) + " ms" for cost in costs]
    print_row([f"`{name}`, {title}", recipe.epochs, *milliseconds])


def scans(table: Path) -> Samples:
    paths = [(table.parent / path,) for path in read_table(table)["path"][:_SCANS]]
    prepared, shape = prepare_scans(paths, ScanSettings()), (1, *ScanSettings().shape)
    store = ArrayFiles([scan.file for scan in prepared], shape)
    return Samples(Preprocessing(kind="scans", shape=shape), store, [scan.digest for scan in prepared])


def photographs(folder: Path) -> Samples:
    file, shape = folder / "photo.jpg", (3, 224, 224)
    Image.open(get_sample_data("grace_hopper.jpg")).resize((500, 375)).save(file, quality=95)
    store = ImageFiles([str(file)] * _PHOTOS, shape)
    return Samples(Preprocessing(kind="images", shape=shape), store, [""] * _PHOTOS)


def main(table: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(describe())
    print_header("CPU time for one sample", ["model and input", "epochs", "read", "train", "score"])
    heads = scans(table)
    print_costs("scan", "vt-snn-xnor", default_recipe("vt-snn-xnor", heads.shape, COHORT, 2), heads, 2)
    given = tomllib.loads(IMAGENET.read_text(encoding="utf-8"))
    recipe = Recipe(**{key: value for key, value in given.items() if key in Recipe.model_fields})
    with TemporaryDirectory() as folder:
        print_costs("photograph", given["model"], recipe, photographs(Path(folder)), 1000)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
