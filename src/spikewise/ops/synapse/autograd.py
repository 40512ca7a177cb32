"""The synapse's kernels as a differentiable operation."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikewise.ops.channels import with_channels
from spikewise.ops.synapse import reference
from spikewise.ops.synapse.cpu import Plan, packed_spikes
from spikewise.ops.synapse.reference import FedBy, Synapse
from spikewise.ops.synapse.transpose import input_gradient

WIDEST_DENSE = 4
"""PyTorch's dense convolutions are slow only when there are very few input channels."""
FEWEST_PRODUCTS = 1 << 23
"""Below this, PyTorch finishes a linear map before the kernels have laid out its weights."""
LARGE_CURRENT, CHEAP_TAPS = 1 << 24, 27


def transmit_fused(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, synapse: Synapse, fed_by: FedBy, padded: bool
) -> Tensor:
    """With `padded`, the current may keep the extra channels that make whole vectors."""
    out_channels, in_channels = weight.shape[:2]
    if synapse.groups > 1 or (synapse.kernel and fed_by != "spikes" and in_channels > WIDEST_DENSE):
        return reference.transmit(inputs, weight, bias, synapse)
    plan = Plan.of(synapse, in_channels, out_channels, fed_by)
    if not synapse.kernel and inputs.numel() * out_channels < FEWEST_PRODUCTS:
        if fed_by == "spikes":
            packed_spikes(inputs)  # A broken promise is refused at every size.
        return reference.transmit(inputs.float(), weight, bias, synapse)
    return _Transmit.apply(inputs.float(), weight, bias, plan, padded)


def is_worth_repeating(current: Tensor, weight: Tensor, synapse: Synapse) -> bool:
    """A first stage's current is the largest tensor of a training step, and the cheapest to make again."""
    if current.nbytes < LARGE_CURRENT or not current.requires_grad:
        return False
    return synapse.groups == weight.shape[1] == 1 and 1 < weight[0].numel() <= CHEAP_TAPS


class _Transmit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan, padded: bool) -> Tensor:
        compact = plan.compact(inputs)
        ctx.save_for_backward(compact if compact.dtype == torch.uint8 else inputs, weight)
        ctx.plan = plan
        shift = None if bias is None else with_channels(bias, plan.width)
        current = plan.respond(compact, plan.lay_out(weight), shift=shift)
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
