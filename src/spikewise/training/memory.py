"""Refusing, before any training, a run that cannot fit in memory."""

import math
from pathlib import Path
from typing import Any
from weakref import WeakSet

import psutil
import torch
from torch import Tensor

from spikewise.errors import SpikewiseError
from spikewise.models.registry import create_model
from spikewise.training.cells import fitting_bytes, has_cells
from spikewise.training.recipe import Recipe
from spikewise.training.team import active_team

_BASE_BYTES = 0.6e9  # Python, torch and the kernels
# Weights, gradients, AdamW's two moments and the scored copy, then the first and the moments again in a save.
_WEIGHT_COPIES = 11
# The backward pass holds gradients beside what the forward pass kept.
_PEAK_PER_KEPT_BYTE = 1.5
_TRIAL_SAMPLES = 2  # the fewest that batch norm accepts
_TRIAL_VOXEL_STEPS = 2**19


def check_memory(
    model_name: str, settings: dict[str, Any], recipe: Recipe, count: int, device: torch.device, runs: int = 1
) -> None:
    """Raise unless `runs` trainings on `count` samples each fit on `device` at once."""
    limit = memory_limit(device)
    with torch.device("meta"):
        model = create_model(model_name, **settings)
    fixed = _BASE_BYTES + _WEIGHT_COPIES * sum(parameter.nbytes for parameter in model.parameters())
    if has_cells(model) and device.type == "cpu":
        fixed += fitting_bytes(model, count)
    batch_size = min(recipe.batch_size, count)
    if fixed > limit:
        needed, remedy = runs * fixed, "The model alone is too large: --set a smaller width or depth."
    else:
        per_sample = _PEAK_PER_KEPT_BYTE * kept_bytes(model_name, settings, device)
        per_sample += _level_bytes(model) if has_cells(model) else 0
        if device.type != "cpu":  # each GPU holds only its share of a batch
            per_sample /= active_team().size
        needed = runs * (fixed + batch_size * per_sample)
        if needed <= limit:
            return
        remedy = _remedy((limit - fixed) / per_sample, batch_size, runs)
    shape = "x".join(map(str, settings["input_shape"]))
    together = f", {runs} runs at once," if runs > 1 else ""
    raise SpikewiseError(
        f"Training {model_name} on {shape} input at batch_size {batch_size}{together} needs about "
        f"{needed / 1e9:.1f} GB, but the {device.type} has {limit / 1e9:.1f} GB. {remedy}"
    )


def _remedy(fitting: float, batch_size: int, runs: int) -> str:
    """What to change, given that one run has room for `fitting` samples."""
    jobs = "--jobs 1 " if runs > 1 else ""
    if fitting >= batch_size:
        return "It fits with --jobs 1."
    if fitting >= 2:
        return f"It fits with {jobs}--set batch_size={int(fitting)}."
    return (
        f"It fits with {jobs}--set batch_size=2 and {math.ceil(2 / fitting)} times fewer voxels: "
        "use a larger --voxel-size or a smaller image_size."
    )


def kept_bytes(model_name: str, settings: dict[str, Any], device: torch.device) -> float:
    """What the forward pass keeps for the backward pass, per sample.

    A trial on a small input counts each kept tensor and drops it, so the trial itself needs little memory.
    """
    shape = trial_shape = settings["input_shape"]
    while math.prod(trial_shape) * settings.get("steps", 1) > _TRIAL_VOXEL_STEPS:
        trial_shape = tuple(math.ceil(size / 2) for size in trial_shape)
    model = create_model(model_name, **(settings | {"input_shape": trial_shape})).to(device)
    seen = WeakSet(tensor.untyped_storage() for tensor in model.parameters())
    sizes = []

    def count(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in seen:
            seen.add(storage)
            sizes.append(storage.nbytes())

    images = torch.rand(_TRIAL_SAMPLES, settings["in_channels"], *trial_shape, device=device)
    with torch.autograd.graph.saved_tensors_hooks(count, lambda dropped: dropped):
        model(images)
    return sum(sizes) / _TRIAL_SAMPLES * math.prod(shape) / math.prod(trial_shape)


def _level_bytes(model: Any) -> float:
    """A fixed first stage keeps nothing, but on a fine grid its currents and counts outweigh all the rest."""
    currents = 4 * math.prod(model.settings.input_shape) * len(model.stem[0].weight)
    return currents * (1 + model.steps / 4)


def memory_limit(device: torch.device, root: Path = Path("/")) -> int:
    """The device's memory in bytes, or less if a container or a cluster job caps this process (cgroup v2)."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [psutil.virtual_memory().total]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        files = [root / "sys/fs/cgroup" / folder / "memory.max" for folder in (group, *group.parents)]
        values = [file.read_text().strip() for file in files if file.exists()]
        limits += [int(value) for value in values if value != "max"]
    return min(limits)
