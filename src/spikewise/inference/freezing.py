"""`freeze`: the same model with its layers swapped for ones that only infer."""

import copy

import torch
from torch import nn

from spikewise.inference.graphs import GraphedNetwork, is_replayable
from spikewise.nn.backends import Fusable


@torch.no_grad()
def freeze(model: nn.Module) -> nn.Module:
    """An inference copy of any model built from spikewise's layers, called the same way.

    On the CPU its layers run on packed spikes, and printing it shows each one's method. On CUDA it runs the
    Triton kernels, and replays small batches as CUDA graphs. Elsewhere it is a plain copy in eval mode.
    `model` is left as it is.
    """
    frozen = copy.deepcopy(model).requires_grad_(False)
    frozen.zero_grad()
    devices = {"cuda" if Fusable.interpreted else weight.device.type for weight in frozen.parameters()}
    if devices <= {"cpu"}:
        from spikewise.inference.frozen import swap_layers  # Numba is imported only where it runs.

        frozen = swap_layers(frozen)
    elif devices == {"cuda"} and is_replayable(frozen):
        GraphedNetwork.adopt(frozen)
    return frozen.eval()
