"""Tiny cohorts, and running the command on them."""

import json
import sys

import numpy as np
import pandas as pd
from PIL import Image
from typer.testing import CliRunner

from spikewise.cli.app import main

COMMAND = [sys.executable, "-c", "from spikewise.cli.app import main; main()"]
TINY = ["--set=width=16", "--set=heads=2", "--set=depth=1", "--set=batch_size=8", "--set=learning_rate=0.02"]


def pictures(sick, seed):
    """8 x 8 noise, with a bright corner where `sick`."""
    pixels = np.random.default_rng(seed).integers(0, 100, (len(sick), 8, 8), np.uint8)
    pixels[np.asarray(sick, bool), :4, :4] += 120
    return pixels


def write_cohort(folder, labels=("control", "sick") * 12, *, seed=0, **columns):
    """A table of images, which show the sign unless their label is the first. `columns` replace its own."""
    folder.mkdir(parents=True, exist_ok=True)
    shows = [label != labels[0] for label in labels]
    paths = [f"{row}.png" for row in range(len(labels))]
    for path, pixels in zip(paths, pictures(shows, seed), strict=True):
        Image.fromarray(pixels).save(folder / path)
    table = {"path": paths, "subject": [f"s{row}" for row in range(len(labels))], "dx": labels} | columns
    pd.DataFrame({k: v for k, v in table.items() if v is not None}).to_csv(folder / "table.csv", index=False)
    return folder / "table.csv"


def write_archive(path, sizes=(32, 12, 12), **replaced):
    """An .npz in MedMNIST's layout."""
    arrays = {}
    for seed, (part, size) in enumerate(zip(("train", "val", "test"), sizes, strict=True)):
        if size:
            labels = np.arange(size) % 2
            arrays |= {f"{part}_images": pictures(labels, seed), f"{part}_labels": labels[:, None]}
    np.savez(path, **arrays | replaced)
    return path


def run(*arguments, jobs=1, fails=False):
    arguments = [*arguments, "--jobs", jobs] if jobs else arguments
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return " ".join(result.output.split())


def read_metrics(folder, name="metrics.json"):
    return json.loads((folder / name).read_bytes())


def read_predictions(folder):
    return pd.read_csv(folder / "predictions.csv", dtype={"fold": str, "label": str, "prediction": str})


def read_report(folder):
    return (folder / "report.html").read_text(encoding="utf-8")
