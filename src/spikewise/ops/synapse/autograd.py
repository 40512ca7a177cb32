"""The synapse's kernels as a differentiable operation."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikewise.ops.jit.buffers import with_channels
from spikewise.ops.layout import to_channels_first, to_channels_last
from spikewise.ops.synapse import reference
from spikewise.ops.synapse.cpu import Plan
from spikewise.ops.synapse.reference import FedBy, Synapse

WIDEST_DENSE = 4
"""PyTorch's dense convolutions and products are slow only when there are very few input channels."""


def transmit_fused(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, synapse: Synapse, fed_by: FedBy
) -> Tensor:
    out_channels, in_channels = weight.shape[:2]
    if synapse.groups > 1 or (fed_by != "spikes" and in_channels > WIDEST_DENSE):
        return reference.transmit(inputs, weight, bias, synapse)
    return _Transmit.apply(inputs.float(), weight, bias, Plan.of(synapse, in_channels, out_channels, fed_by))


class _Transmit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Tensor:
        compact = plan.compact(inputs)
        ctx.save_for_backward(compact, weight)
        ctx.plan = plan
        shift = None if bias is None else with_channels(bias, plan.width)
        current = plan.respond(compact, plan.lay_out(weight), shift=shift)
        return with_channels(current, plan.out_channels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        compact, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            _input_gradient(grad, weight, ctx.plan.synapse, compact.shape[2:-1]) if for_inputs else None,
            ctx.plan.weight_gradient(compact, grad) if for_weight else None,
            grad.flatten(0, -2).sum(0) if for_bias else None,
            None,
        )


def _input_gradient(grad: Tensor, weight: Tensor, synapse: Synapse, space: torch.Size) -> Tensor:
    """Gradients are dense, and PyTorch's own products already run near the machine's peak."""
    if not synapse.kernel:
        return grad @ weight
    lost = [(size - taps % 2) % synapse.stride for size, taps in zip(space, synapse.kernel, strict=True)]
    dims = len(space)
    maps = torch.convolution(
        to_channels_first(grad),
        weight,
        None,
        [synapse.stride] * dims,
        synapse.padding,
        [1] * dims,
        True,
        lost,
        1,
    )
    return to_channels_last(maps, len(grad))
