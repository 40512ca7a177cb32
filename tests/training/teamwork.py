"""A program that `test_team.py` runs as two processes. An assertion that fails here fails that test."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from spikewise.errors import SpikewiseError
from spikewise.models.registry import create_model
from spikewise.training import fit
from spikewise.training.checkpoint import Epoch, RunState
from spikewise.training.launch import lead_team
from spikewise.training.recipe import Recipe
from spikewise.training.team import ALONE
from spikewise.training.trainer import Trainer
from tests.training.toys import TINY, bright_halves, fit_toy

MODELS = {"vt-snn-xnor": TINY, "vt-snn": TINY, "resnet": {"width": 4, "depth": 10}}


def make_trainer(name, count, team):
    samples, labels = bright_halves()
    torch.manual_seed(0)
    model = create_model(name, input_shape=(12, 12), in_channels=1, spatial_dims=2, **MODELS[name])
    return Trainer(model, Recipe(batch_size=8), samples, labels, 2, np.arange(count), 0, team)


def one_step(name, count, team):
    """The loss, the gradients and the running statistics of one batch of `count` samples."""
    trainer, gradients = make_trainer(name, count, team), {}
    trainer.optimizer.register_step_pre_hook(
        lambda *_: gradients.update({key: p.grad.clone() for key, p in trainer.model.named_parameters()})
    )
    return trainer.train_epoch(1), gradients, dict(trainer.model.named_buffers())


def validate(count, team):
    """Every process's reads of validation samples, and the scores."""
    trainer = make_trainer("vt-snn-xnor", 8, team)
    epoch = fit._validate(trainer, np.arange(40, 40 + count), Epoch(1, 0.0), RunState())
    return team.gather(sorted(index for index in trainer.samples.read if index >= 40)), epoch


def together(work, team):
    team.invite(work)
    return work(team)


def main(folder):
    with lead_team("cpu", 2) as team:
        for name in MODELS:
            for count in (8, 7) if name == "resnet" else (8, 7, 3):
                step = partial(one_step, name, count)
                torch.testing.assert_close(together(step, team), step(ALONE), rtol=1e-3, atol=1e-4)

        for count in (5, 1):
            (read, shared), (_, alone) = together(partial(validate, count), team), validate(count, ALONE)
            assert read == list(range(40, 40 + count))
            assert shared.validation_loss == pytest.approx(alone.validation_loss, rel=1e-3)

        samples, labels = bright_halves()
        samples.array[5] = np.nan  # only one process reads it, but both must stop
        with pytest.raises(SpikewiseError, match="Training stopped in epoch 1"):
            fit_toy(folder / "spoilt", data=(samples, labels))
        assert fit_toy(folder / "sound").history[-1].loss > 0  # the team is still in step
    (folder / "passed").touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
