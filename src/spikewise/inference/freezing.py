"""`freeze`: the same model with its layers swapped for ones that only infer."""

import copy
from itertools import pairwise

import torch
from torch import nn

from spikewise.inference.frozen import Frozen, FrozenAttention, FrozenFire, FrozenLeaf
from spikewise.nn import Chain, Fire, Leaf, XnorAttention


@torch.no_grad()
def freeze(model: nn.Module) -> nn.Module:
    """An inference copy of any model built from spikewise's layers, called the same way.

    On the CPU its layers run on packed spikes; on any other device it is a plain copy in eval mode.
    Printing it shows each layer's method. `model` is left as it is.
    """
    frozen = copy.deepcopy(model).requires_grad_(False)
    frozen.zero_grad()
    if all(parameter.is_cpu for parameter in frozen.parameters()):
        frozen = _swap(frozen)
    return frozen.eval()


def _swap(layer: nn.Module) -> nn.Module:
    # Exact types: a subclass may do anything in its own forward.
    if type(layer) is Leaf:
        return FrozenLeaf(layer) if layer.synapse.groups == 1 else layer
    if type(layer) is Fire and layer.is_built_in:
        return FrozenFire(layer)
    if type(layer) is XnorAttention and layer.fire.is_built_in:
        return FrozenAttention(layer)
    for name, child in layer.named_children():
        setattr(layer, name, _swap(child))
    if type(layer) is Chain:
        for writer, reader in pairwise(layer):
            if isinstance(writer, Frozen) and isinstance(reader, Frozen):
                writer.writes_bits = reader.reads_bits = writer.can_write_bits and reader.can_read_bits
    return layer
