"""Fitting one model: epochs, validation and checkpoints."""

import copy
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewise.data.samples import Samples
from spikewise.errors import SpikewiseError
from spikewise.inference.freezing import freeze
from spikewise.inference.tensor_file import checksum
from spikewise.models.registry import create_model, resolve_settings
from spikewise.progress import note
from spikewise.training.batches import load_batches, split_batches
from spikewise.training.cells import fit_cells, fit_levels, has_cells
from spikewise.training.checkpoint import Checkpoint, Epoch, RunState
from spikewise.training.devices import current_device, resolve_device
from spikewise.training.health import DivergedError, describe_stuck_layers
from spikewise.training.memory import check_memory
from spikewise.training.recipe import OWN_MODEL, Recipe
from spikewise.training.selection import choose_threshold, picks_best_epoch, validation_scores
from spikewise.training.team import Team, active_team
from spikewise.training.trainer import Trainer


@dataclass(frozen=True)
class Fitted:
    """A trained model, on the CPU and in eval mode, with what was chosen for it.

    `refitted` says that the cells' read-out has since learned from the validation samples too.
    """

    model: nn.Module
    threshold: float
    epoch: int
    history: tuple[Epoch, ...]
    notes: tuple[str, ...]
    refitted: bool = False


def fit(
    model_name: str,
    model_settings: dict[str, Any],
    recipe: Recipe,
    samples: Samples,
    labels: np.ndarray,
    num_classes: int,
    train_indices: np.ndarray,
    validation_indices: np.ndarray,
    *,
    seed: int,
    checkpoint: Path,
    device: str | torch.device = "auto",
    groups: np.ndarray | None = None,
    initial: Mapping[str, Tensor] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
) -> Fitted:
    """Train on `train_indices`, and choose the epoch and the exit threshold on `validation_indices`.

    No other sample or label is read, and validation may be empty. The data decide the model's classes,
    channels and shape. A run continues from `checkpoint`, and a finished one returns at once.
    `groups` numbers each sample's subject; by default, every sample is another.
    `initial` holds weights to start from, in place of any or all of the random ones.
    `on_epoch` hears of every epoch in order, including those that the checkpoint already holds.
    Under `lead_team` the other processes take part, but only this one reads and writes the checkpoint.
    """
    device = resolve_device(device)
    team = replace(active_team(), device=device)
    train = np.asarray(train_indices, dtype=np.int64)
    validation = np.asarray(validation_indices, dtype=np.int64)
    if len(train) < 2:
        raise SpikewiseError(f"Training needs at least 2 samples, but has {len(train)}. Add more data.")
    settings = settings_for_data(model_name, model_settings, samples.shape, num_classes)
    run = [model_name, settings, recipe.model_dump(), int(seed), samples.fingerprint]
    groups = np.arange(len(labels)) if groups is None else groups
    run += [[part.tolist(), labels[part].tolist(), groups[part].tolist()] for part in (train, validation)]
    run.append(checksum({}, dict(initial or {})))
    store = Checkpoint(
        checkpoint, identity=hashlib.sha256(json.dumps(run, default=repr).encode()).hexdigest()
    )
    report = on_epoch or (lambda epoch: None)

    state = store.load()
    for epoch in state.history:
        report(epoch)

    def finish_epoch(state: RunState) -> None:
        if len(state.history) == 1:
            for text in state.notes:
                note(text)
        if len(state.history) == recipe.epochs or store.is_due():
            store.save(state)
        report(state.history[-1])

    gpus = [device] if device.type != "cpu" else []
    with torch.random.fork_rng(gpus, device_type=device.type), current_device(device):
        if len(state.history) < recipe.epochs:
            team.require_shares(len(train), recipe.batch_size)
            check_memory(model_name, settings, recipe, len(train), device)
        torch.manual_seed(seed)
        model: nn.Module = create_model(model_name, **settings)
        model.load_state_dict(initial or {}, strict=False)
        if len(state.history) < recipe.epochs:
            if has_cells(model):
                if not initial:
                    fit_levels(model, samples, train)
                fit_cells(model, samples, labels, groups, train, initial)
            arguments = recipe, samples, labels, num_classes, train, seed
            work = partial(_run_epochs, model, arguments, validation, state)
            team.invite(work)
            with _explained(recipe, state, store):
                work(team, finish_epoch)
    model.load_state_dict(state.kept)
    return Fitted(model.eval(), state.threshold, state.kept_epoch, tuple(state.history), tuple(state.notes))


def settings_for_data(
    model_name: str, model_settings: dict[str, Any], shape: tuple[int, ...], num_classes: int
) -> dict[str, Any]:
    """All of a model's settings, for samples of `shape` (channels first)."""
    from_data = {
        "num_classes": num_classes,
        "in_channels": shape[0],
        "spatial_dims": len(shape) - 1,
        "input_shape": tuple(shape[1:]),
    }
    settings = asdict(resolve_settings(model_name, **(model_settings | from_data)))
    # Not the model's own default, because levels must be fitted to data before they are of use.
    if model_name == OWN_MODEL and len(shape) == 4 and "levels" not in model_settings:
        settings["levels"] = settings["pools"][0] == "count"
    return settings


def step_logits(
    model: nn.Module,
    samples: Samples,
    indices: np.ndarray,
    batch_size: int,
    device: torch.device | None = None,
) -> Tensor:
    """The frozen model's logits [T, len(indices), K] at every step, on the CPU.

    They are computed on `device`, by default the model's own.
    """
    frozen = freeze(model if device is None else copy.deepcopy(model).to(device))
    device = device or next(model.parameters()).device
    with torch.no_grad(), current_device(device):
        batches = load_batches(samples, split_batches(indices, batch_size), device)
        return torch.cat([frozen(images) for images in batches], dim=1).cpu()


def _run_epochs(
    model: nn.Module,
    arguments: tuple[Recipe, Samples, np.ndarray, int, np.ndarray, int],
    validation: np.ndarray,
    state: RunState,
    team: Team,
    finish_epoch: Callable[[RunState], None] = lambda state: None,
) -> None:
    """Bring `state` to the last epoch. Every process of `team` runs this, on its own copy."""
    trainer = Trainer(copy.deepcopy(model).to(team.device), *arguments, team)
    recipe = trainer.recipe
    if state.history:
        trainer.restore(state.training)
    for number in range(len(state.history) + 1, recipe.epochs + 1):
        epoch = Epoch(number, trainer.train_epoch(number))
        if number == 1:
            state.notes = describe_stuck_layers(trainer.model, next(trainer.statistics_batches()))

        last = number == recipe.epochs
        rounds = min(recipe.validations, recipe.epochs)
        if last or (len(validation) and number * rounds % recipe.epochs < rounds):
            epoch = _validate(trainer, validation, epoch, state)
        state.history.append(epoch)
        state.training = {} if last else trainer.state()
        finish_epoch(state)


@contextmanager
def _explained(recipe: Recipe, state: RunState, store: Checkpoint) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        kept = f" {store.path} holds the last good checkpoint." if store.path.exists() else ""
        raise DivergedError(
            f"Training stopped in epoch {len(state.history) + 1}: {error}.{kept} "
            f"Start a new run with a learning_rate below {recipe.learning_rate:g}."
        ) from None
    except torch.OutOfMemoryError:
        raise SpikewiseError(
            f"The GPU ran out of memory at batch_size {recipe.batch_size}. Free it of other programs, "
            "use fewer --jobs or more --devices, or start a new run with a smaller batch_size."
        ) from None


def _validate(trainer: Trainer, validation: np.ndarray, epoch: Epoch, state: RunState) -> Epoch:
    """Score the model as it would be shipped now, and keep it in `state` if it is the one to ship."""
    recipe, model, logits = trainer.recipe, trainer.finished_model(), None
    if len(validation):
        own, size = trainer.team.share(validation), math.ceil(recipe.batch_size / trainer.team.size)
        parts = trainer.team.gather([step_logits(model, trainer.samples, own, size)] if len(own) else [])
        logits = torch.cat(parts, dim=1)
        scores = validation_scores(logits, torch.as_tensor(trainer.labels[validation]))
        epoch = Epoch(epoch.number, epoch.loss, *scores)

    if picks_best_epoch(recipe, len(validation)):
        keep = all(
            (epoch.validation_accuracy or 0) >= (past.validation_accuracy or 0) for past in state.history
        )
    else:
        keep = epoch.number == recipe.epochs
    if keep:
        state.kept, state.kept_epoch = model.cpu().state_dict(), epoch.number
        state.threshold = choose_threshold(recipe, logits)
    return epoch
