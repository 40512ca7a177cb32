"""Choosing between the fused kernels and the plain PyTorch reference."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Fusable(nn.Module):
    """A layer that has kernels beside its reference."""

    fused = True

    def runs_fused(self, inputs: Tensor) -> bool:
        # A compiler or an exporter must see PyTorch's own operations.
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return self.fused and inputs.is_cpu and inputs.dtype != torch.float64 and not traced


@contextmanager
def reference_path(model: nn.Module) -> Iterator[None]:
    """Run `model` as plain PyTorch, so that a forward hook on any `Fire` sees its spikes."""
    layers = [layer for layer in model.modules() if isinstance(layer, Fusable) and layer.fused]
    for layer in layers:
        layer.fused = False
    try:
        yield
    finally:
        for layer in layers:
            layer.fused = True
