"""Watching a model run: what each layer computes and how often it fires."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewise.errors import SpikewiseError
from spikewise.inference.frozen import Frozen
from spikewise.models.ann import Ann
from spikewise.models.network import SpikingNetwork
from spikewise.nn import Fire, Leaf, MaskAttention, XnorAttention, reference_path
from spikewise.probes.operations import Operations, count_leaf, count_mask_attention, count_xnor_attention

_DENSE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_NEURON_OWNERS = (Leaf, XnorAttention, MaskAttention)
# The reference path holds every activation in float32, hundreds of bytes for each input value.
_VALUES_AT_ONCE = 2**17


@dataclass
class Activity:
    """One layer's work on some samples. Counts are [B, T]; each rate is [B], a mean over all steps."""

    layer: nn.Module
    additions: np.ndarray
    multiply_adds: np.ndarray
    rates: dict[str, np.ndarray]
    """`firing_rate` if the layer has neurons, and for attention also `f_q`, `f_k` and `f_v`."""
    affine: dict[str, float]
    """`k` and `b` for α-XNOR and dot-product attention."""


def observe(model: nn.Module, images: Tensor) -> Iterator[tuple[Tensor, dict[str, Activity]]]:
    """Run `model` in eval mode on consecutive parts of `images`. Yield its output and its layers' activity.

    Layers are named as in `named_modules`, in the order in which they ran. The model is left as it was.
    """
    if any(isinstance(layer, Frozen) for layer in model.modules()):
        raise SpikewiseError("A frozen model hides its spikes. Probe the model that it was frozen from.")
    for part in _split(model, images):
        recorder = _Recorder()
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(reference_path(model))
            for layer in model.modules():
                stack.callback(setattr, layer, "training", layer.training)
                stack.enter_context(recorder.attach(layer))
            outputs = model.eval()(part)
        yield outputs, recorder.activities(model, len(part))


def _split(model: nn.Module, images: Tensor) -> tuple[Tensor, ...]:
    if not isinstance(model, SpikingNetwork | Ann):
        return (images,)  # Only its author knows which axis is the batch.
    axis = int(images.ndim == model.settings.spatial_dims + 3)
    return images.split(max(1, _VALUES_AT_ONCE * images.shape[axis] // max(1, images.numel())), axis)


@dataclass
class _Record:
    """An entry for each call, since a model may use a layer more than once."""

    operations: list[Operations] = field(default_factory=list)
    dense_multiply_adds: int = 0
    rates: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    affine: dict[str, float] = field(default_factory=dict)


class _Recorder:
    def __init__(self) -> None:
        self.records: dict[nn.Module, _Record] = defaultdict(_Record)
        self.owners: dict[nn.Module, nn.Module] = {}
        self.after_neurons = False
        self.shapes: list[tuple[int, int]] = []

    def attach(self, layer: nn.Module) -> ExitStack:
        hooks = ExitStack()
        if isinstance(layer, _NEURON_OWNERS):
            hooks.enter_context(layer.register_forward_pre_hook(self._count))
            if layer.fire is not None:
                self.owners[layer.fire] = layer
        elif isinstance(layer, Fire):
            hooks.enter_context(layer.register_forward_hook(self._count_spikes))
        elif isinstance(layer, _DENSE):
            hooks.enter_context(layer.register_forward_hook(self._count_dense))
        return hooks

    def _count(self, layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs, record = arguments[0], self.records[layer]
        self.shapes.append((inputs.shape[0], inputs.shape[1]))
        if isinstance(layer, Leaf):
            record.operations.append(count_leaf(layer, inputs, self.after_neurons))
            return
        for name, spikes in zip(("f_q", "f_k", "f_v"), inputs.chunk(3, dim=-1), strict=True):
            record.rates[name].append(_rate(spikes))
        if isinstance(layer, XnorAttention):
            record.operations.append(count_xnor_attention(layer, inputs))
            gain, shift = layer.affine(inputs.shape[2:-1].numel())
            record.affine = {"k": float(gain), "b": float(shift)}
        else:
            record.operations.append(count_mask_attention(inputs))

    def _count_spikes(self, fire: nn.Module, _: Any, spikes: Tensor) -> None:
        self.after_neurons = True
        self.shapes.append((spikes.shape[0], spikes.shape[1]))
        self.records[self.owners.get(fire, fire)].rates["firing_rate"].append(_rate(spikes))

    def _count_dense(self, layer: Any, _: Any, outputs: Tensor) -> None:
        self.records[layer].dense_multiply_adds += outputs.numel() * layer.weight[0].numel()

    def activities(self, model: nn.Module, images: int) -> dict[str, Activity]:
        if not self.records:
            raise SpikewiseError(
                "The model ran no layer that probes know. Build it from spikewise.nn's layers."
            )
        steps, batch = max(self.shapes, default=(1, images))
        names = {layer: name for name, layer in model.named_modules()}
        found = {}
        for layer, record in self.records.items():
            counts = np.zeros((2, batch, steps))
            # PyTorch's own layers know nothing of time, so their work is shared out evenly.
            counts[1] = record.dense_multiply_adds / (batch * steps)
            for operations in record.operations:
                # A constant input is given as one step, and is paid for in the first.
                counts[:, :, : len(operations.additions)] += torch.stack(operations).mT.cpu().numpy()
            rates = {name: torch.stack(calls).mean(0).cpu().numpy() for name, calls in record.rates.items()}
            found[names[layer]] = Activity(layer, counts[0], counts[1], rates, record.affine)
        return found


def _rate(spikes: Tensor) -> Tensor:
    return spikes.mean([0, *range(2, spikes.ndim)], dtype=torch.float32)
