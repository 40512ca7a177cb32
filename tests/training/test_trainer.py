"""The loop's device side, as far as a CPU can show it."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

from spikewise.models.registry import create_model
from spikewise.training import trainer as loop
from spikewise.training.health import DivergedError
from spikewise.training.recipe import Recipe
from tests.training.toys import TINY, ArraySamples, bright_halves, fit_toy


def make_trainer(device="cpu", samples=None, **recipe):
    clean, labels = bright_halves()
    model = create_model("vt-snn-xnor", input_shape=(12, 12), in_channels=1, **TINY).to(device)
    return loop.Trainer(model, Recipe(batch_size=8, **recipe), samples or clean, labels, 2, np.arange(24), 0)


def test_no_step_reads_a_value_back_from_the_device(monkeypatch):
    """Meta tensors have no values, so whatever would wait for a GPU raises."""
    monkeypatch.setattr(loop, "create_optimizer", lambda model, recipe: torch.optim.SGD(model.parameters()))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it knows no meta device
    varied = {"max_shift": 1, "contrast_jitter": 0.1, "flip": True, "erasing": 0.5, "mixup": 0.5}
    trainer, steps = make_trainer("meta", average_epochs=1, **varied), []
    trainer.optimizer.register_step_post_hook(lambda *_: steps.append(1))
    with pytest.raises(RuntimeError, match="meta tensors"):
        trainer.train_epoch(1)  # at its end, for the mean loss
    assert len(steps) == 3


def test_a_long_epoch_stops_soon_after_the_loss_is_lost(monkeypatch):
    monkeypatch.setattr(loop, "_STEPS_PER_CHECK", 2)
    monkeypatch.setattr(loop, "batch_loss", lambda logits, *_: logits.sum() * np.nan)
    samples = ArraySamples(bright_halves()[0].array)
    with pytest.raises(DivergedError, match="the loss is nan"):
        make_trainer(samples=samples).train_epoch(1)
    assert len(samples.read) == 16


@pytest.mark.parametrize(("model", "settings"), [("vt-snn-xnor", TINY), ("sfcn", {"width": 4})])
def test_bf16_learns_and_leaves_float32_weights(tmp_path, model, settings):
    options = {"model": model, "settings": settings, "batch_size": 8, "learning_rate": 0.01}
    fitted = fit_toy(tmp_path / "c", epochs=6, precision="bf16", **options)
    assert fitted.history[-1].validation_accuracy == 1
    assert {parameter.dtype for parameter in fitted.model.parameters()} == {torch.float32}


def test_autocast_covers_the_model_only_when_asked():
    seen = []
    for precision in ("auto", "bf16"):
        trainer = make_trainer(precision=precision)
        trainer.model.register_forward_hook(lambda *_: seen.append(torch.is_autocast_enabled("cpu")))
        trainer.train_epoch(1)
    assert seen == [False] * 3 + [True] * 3


@pytest.mark.slow
def test_a_compiled_model_trains_as_a_plain_one(monkeypatch):
    graphs, losses = [], []

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record))
    for compiled in (False, True):
        torch.manual_seed(0)
        losses.append(make_trainer(compile=compiled).train_epoch(1))
        assert bool(graphs) == compiled
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
