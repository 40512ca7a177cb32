"""Drawing the samples to profile. Labels play no part, so any input of `predict` will do."""

import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from spikewise.data.cohort import read_cohort
from spikewise.data.findings import Findings
from spikewise.data.inputs import load_inputs
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import load_samples
from spikewise.errors import SpikewiseError

MAX_VALUES = 2**27
"""The draw is held in memory: 512 MB, which is 130 scans at 2 mm."""


def draw_samples(
    data: Path, scans: Path | None, preprocessing: Preprocessing, count: int, jobs: int | None = None
) -> tuple[list[np.ndarray], int]:
    """Up to `count` samples in a random but repeatable order, and the number that `data` holds."""
    count = max(1, min(count, MAX_VALUES // math.prod(preprocessing.shape)))
    chance, drawn, total = random.Random(0), [], 0
    for total, sample in enumerate(_read(data, scans, preprocessing, jobs), start=1):
        if total <= count:
            drawn.append(sample)
        elif (slot := chance.randrange(total)) < count:
            drawn[slot] = sample
    if not drawn:
        raise SpikewiseError(f"{data} holds no samples. Check the path.")
    chance.shuffle(drawn)
    return drawn, total


def _read(
    data: Path, scans: Path | None, preprocessing: Preprocessing, jobs: int | None
) -> Iterator[np.ndarray]:
    if scans is None:
        findings = Findings()
        for item in load_inputs([data], preprocessing, jobs):
            if item.array is None:
                findings.add_problem(item.name, item.message)
            else:
                yield item.array
        findings.raise_problems()
        return
    cohort = read_cohort(data, scans=scans, channels=preprocessing.channels, need_labels=False)
    samples = load_samples(cohort, preprocessing.scans, jobs=jobs, preprocessing=preprocessing)
    yield from (samples.batch([row])[0] for row in range(len(samples)))
