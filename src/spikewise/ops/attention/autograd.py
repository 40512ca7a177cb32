"""The attention's kernels as a differentiable operation."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikewise.ops.attention.cpu import Scoring, attend, attend_backward
from spikewise.ops.bits import pack


def attend_fused(qkv: Tensor, heads: int, alpha: float, gain: float, shift: float) -> Tensor | None:
    """The current, or None if `qkv` holds anything but zeros and ones."""
    bits, binary = pack(qkv)
    scoring = Scoring(heads, qkv.shape[-1] // (3 * heads), alpha, gain, shift)
    return _Attend.apply(qkv, bits, scoring) if binary else None


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, bits: Tensor, scoring: Scoring) -> Tensor:
        ctx.save_for_backward(bits)
        ctx.scoring = scoring
        return attend(bits, scoring)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return attend_backward(ctx.saved_tensors[0], ctx.scoring, grad), None, None
