"""Choosing between the fused kernels and the plain PyTorch reference."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

TRITON_TYPES = (torch.float32, torch.bfloat16, torch.float16)


class Fusable(nn.Module):
    """A layer that has kernels beside its reference."""

    fused = True
    interpreted = False
    """Set on this class, it sends CPU tensors to the GPU's kernels, which TRITON_INTERPRET=1 can run."""

    def runs_triton(self, inputs: Tensor) -> bool:
        if not (inputs.is_cuda or Fusable.interpreted):
            return False
        return (
            self.fused and inputs.dtype in TRITON_TYPES and inputs.numel() > 0 and not torch.jit.is_tracing()
        )

    def runs_fused(self, inputs: Tensor) -> bool:
        """Whether the CPU's kernels run."""
        # A compiler or an exporter must see PyTorch's own operations.
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return (
            self.fused
            and inputs.is_cpu
            and not Fusable.interpreted
            and inputs.dtype != torch.float64
            and not traced
            and inputs.ndim > 1
            and inputs.numel() > 0
        )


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
