"""Inputs to time: real ones from a path, or synthetic ones that need no download."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.weights import on_grid
from spikewise.data.findings import Findings
from spikewise.data.inputs import load_inputs
from spikewise.data.prepare import ScanSettings
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.sources import list_source
from spikewise.data.tables import is_table
from spikewise.data.template import brain_mask, template

CIFAR_SHAPE = (3, 32, 32)


def synthetic_scans(count: int, voxel_size: float, masked: bool = True, seed: int = 0) -> Tensor:
    """The template with noise, [count, 1, *space]. A masked one is zero outside the brain."""
    brain = torch.tensor(template("t1", voxel_size))
    noise = torch.randn(count, 1, *brain.shape, generator=torch.Generator().manual_seed(seed))
    scans = (brain + 0.05 * noise).abs()
    return on_grid(scans * torch.tensor(brain_mask(voxel_size)) if masked else scans)


def synthetic_images(count: int, shape: tuple[int, ...], seed: int = 0) -> Tensor:
    """Smooth blobs with noise, [count, *shape], in 2D or 3D."""
    generator = torch.Generator().manual_seed(seed)
    channels, *space = shape
    coarse = torch.rand(count, channels, *[6] * len(space), generator=generator)
    blobs = interpolate(coarse, space, mode="bilinear" if len(space) == 2 else "trilinear")
    return on_grid(0.9 * blobs + 0.1 * torch.rand(blobs.shape, generator=generator))


def real_scans(path: Path, count: int, voxel_size: float) -> Tensor:
    """The first raw scans of a table or folder, registered and masked."""
    settings = ScanSettings(voxel_size=voxel_size)
    paths = (
        [Path(files[0]) for files in list_source(path, Findings()).files[:count]]
        if is_table(path)
        else [path]
    )
    return _first(paths, Preprocessing(kind="scans", shape=(1, *settings.shape), scans=settings), count)


def real_images(path: Path, count: int) -> Tensor:
    return _first([path], Preprocessing(kind="arrays", shape=CIFAR_SHAPE), count)


def repeated(images: Tensor, count: int) -> Tensor:
    return torch.stack(list(islice(cycle(images), count)))


def _first(paths: list[Path], preprocessing: Preprocessing, count: int) -> Tensor:
    inputs = list(islice(load_inputs(paths, preprocessing), count))
    if failures := [item.message for item in inputs if item.array is None]:
        raise SystemExit("\n".join(failures))
    return repeated(on_grid(torch.from_numpy(np.stack([item.array for item in inputs]))), count)
