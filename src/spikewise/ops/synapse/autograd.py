"""The synapse's kernels as a differentiable operation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikewise.ops.channels import with_channels
from spikewise.ops.synapse import reference
from spikewise.ops.synapse.cpu import Plan, packed_spikes
from spikewise.ops.synapse.reference import FedBy, Synapse
from spikewise.ops.synapse.sums import BYTE_TABLE, DENSE
from spikewise.ops.synapse.transpose import input_gradient

WIDEST_DENSE = 4
"""PyTorch's dense convolutions are slow only when there are very few input channels."""
FEWEST_PRODUCTS = 1 << 23
"""Below this, PyTorch finishes a linear map before the kernels have laid out its weights."""
LARGE_CURRENT, CHEAP_TERMS = 1 << 24, 27
"""The first stages' currents are the largest tensors of a training step, and the cheapest to make."""


def transmit_fused(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, synapse: Synapse, fed_by: FedBy, padded: bool
) -> Tensor:
    """With `padded`, the current may keep the extra channels that make whole vectors."""
    out_channels, in_channels = weight.shape[:2]
    if synapse.groups > 1 or (synapse.kernel and fed_by != "spikes" and in_channels > WIDEST_DENSE):
        return reference.transmit(inputs, weight, bias, synapse)
    plan = Plan.of(synapse, in_channels, out_channels, fed_by)
    small = not synapse.kernel and inputs.numel() * out_channels < FEWEST_PRODUCTS
    if small and not torch.is_autocast_enabled("cpu"):
        if fed_by == "spikes":
            packed_spikes(inputs)  # A broken promise is refused at every size.
        return reference.transmit(inputs.float(), weight, bias, synapse)
    return _Transmit.apply(inputs.float(), weight, bias, plan, padded)


def repeater(current: Tensor) -> Callable[..., Tensor] | None:
    """`Plan.respond` on the operands of `current`, if making it again is better than keeping it."""
    return getattr(current.grad_fn, "repeat", None)


class _Transmit(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan, padded: bool
    ) -> Tensor:
        compact, rows = plan.compact(inputs), plan.lay_out(weight)
        ctx.save_for_backward(compact if compact.dtype == torch.uint8 else inputs, weight)
        ctx.plan = plan
        current = plan.respond(compact, rows, shift=None if bias is None else with_channels(bias, plan.width))
        cheap = plan.kind in (DENSE, BYTE_TABLE) and plan.layout.taps * plan.elements <= CHEAP_TERMS
        if padded and bias is None and cheap and current.nbytes >= LARGE_CURRENT:
            ctx.repeat = partial(plan.respond, compact.clone(), rows)  # The inputs may yet be overwritten.
        return current if padded else with_channels(current, plan.out_channels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), plan = ctx.saved_tensors, ctx.plan
        for_inputs, for_weight, for_bias = ctx.needs_input_grad[:3]
        if inputs.dtype != torch.uint8:  # Counts are too many to add their gradients one by one.
            plan = Plan.of(plan.synapse, plan.in_channels, plan.out_channels, "values")
        return (
            input_gradient(grad, weight, plan.synapse, inputs.shape[2:-1]) if for_inputs else None,
            plan.weight_gradient(plan.compact(inputs), grad) if for_weight else None,
            grad.flatten(0, -2).sum(0)[: plan.out_channels] if for_bias else None,
            None,
            None,
        )
