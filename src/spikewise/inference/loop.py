"""Inference with early exit. A sample that has stopped leaves the batch and costs nothing more."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spikewise import losses
from spikewise.errors import SpikewiseError
from spikewise.inference.exits import ExitRule
from spikewise.inference.graphs import GraphedNetwork
from spikewise.models.network import SpikingNetwork
from spikewise.nn import State


@dataclass(frozen=True)
class Result:
    logits: Tensor
    """The mean of each sample's logits up to its exit, [B, classes]."""
    steps: Tensor
    """The steps that each sample ran, [B]."""

    @property
    def probabilities(self) -> Tensor:
        """The softmax of `logits`, without a model file's calibration."""
        return self.logits.softmax(-1)

    @property
    def uncertainty(self) -> Tensor:
        """Classes over total evidence, [B]: 1 for no evidence, and towards 0 for much."""
        return losses.uncertainty(self.logits)


def running_mean(step_logits: Tensor) -> Tensor:
    """The read-out after each step: the mean of the logits so far, [T, B, classes]."""
    counts = torch.arange(1, len(step_logits) + 1, device=step_logits.device)
    return step_logits.cumsum(0) / counts.view(-1, 1, 1)


@torch.no_grad()
def infer(model: nn.Module, images: Tensor, exit: ExitRule | None = None) -> Result:
    """Run each sample until `exit` stops it, or for all steps. The model always runs in eval mode."""
    if not images.sum().isfinite():
        raise SpikewiseError(
            "The images hold NaN or infinite values, which no neuron responds to. Replace them."
        )
    if model.training:
        try:
            return infer(model.eval(), images, exit)
        finally:
            model.train()
    # One replay of a graph runs all steps sooner than a GPU can be told, step by step, to skip some.
    graphed = isinstance(model, GraphedNetwork) and model.would_replay(images)
    if exit is None or graphed or not isinstance(model, SpikingNetwork):
        return replay(model(images), exit)
    encoded = model.encode(images)
    state: State = {}

    def advance(step: int, running: Tensor, kept: Tensor | None) -> Tensor:
        nonlocal state
        if kept is not None:
            state = {layer: membrane.index_select(0, kept) for layer, membrane in state.items()}
        inputs = encoded[step] if len(running) == encoded.shape[1] else encoded[step, running]
        logits, state = model.advance(inputs[None], state)
        return logits[0]

    return _run(advance, encoded, exit)


def replay(step_logits: Tensor, exit: ExitRule | None = None) -> Result:
    """What `infer` gives, from the logits of a full run [T, B, classes]."""
    return _run(lambda step, running, kept: step_logits[step, running], step_logits, exit)


def _run(
    advance: Callable[[int, Tensor, Tensor | None], Tensor], like: Tensor, exit: ExitRule | None
) -> Result:
    """`advance` gets the step, the running samples and, if some just stopped, which rows remain.

    The host waits for a device once a step, to learn how many remain: rows are indices, never masks.
    """
    last, batch = like.shape[:2]
    running = torch.arange(batch, device=like.device)
    steps = torch.full_like(running, last)
    totals = advance(0, running, None).to(torch.float32, copy=True)
    for step in range(1, last):
        kept = None
        if exit is not None:
            stops = exit(totals[running] / step, step)
            if len(going := (~stops).nonzero()[:, 0]) < len(running):
                steps[running] = torch.where(stops, step, last)
                kept, running = going, running[going]
        if not len(running):
            break
        totals[running] += advance(step, running, kept)
    return Result(totals / steps[:, None], steps)
