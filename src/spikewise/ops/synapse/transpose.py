"""The gradient of a synapse's inputs. It is dense, whatever they were.

PyTorch's convolutions run near the machine's peak, with the exceptions handled here. Its matrix products
reach half of that on some processors, so linear maps use the dense kernel.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from spikewise.ops.channels import with_channels
from spikewise.ops.jit import vectors
from spikewise.ops.jit.buffers import empty
from spikewise.ops.synapse.cpu import Plan
from spikewise.ops.synapse.reference import Synapse

PART_BYTES = 1 << 23
"""PyTorch takes fresh pages for a large result, so that is made in parts."""


def input_gradient(grad: Tensor, weight: Tensor, synapse: Synapse, space: torch.Size) -> Tensor:
    """`grad` may have channels of padding."""
    if extra := grad.shape[-1] - weight.shape[0]:
        weight = torch.cat([weight, weight.new_zeros(extra, *weight.shape[1:])])
    plan = Plan.of(synapse, weight.shape[0], weight.shape[1], "values")
    keeps_size = synapse.stride == 1 and all(size % 2 for size in synapse.kernel)
    if not synapse.kernel:  # Each output's weights are already a row.
        panels = with_channels(weight, plan.panels * plan.panel).unflatten(1, (-1, plan.panel))
        rows = panels.transpose(0, 1).contiguous()
    elif keeps_size and grad.shape[:2] == (1, 1):  # PyTorch may give a lone image to a far slower routine.
        rows = plan.lay_out(_mirrored(weight))
    elif keeps_size and 2 * weight.shape[1] <= vectors.REGISTER_LANES and space[-1] % 2 == 0:
        return _in_parts(_paired_convolution(weight, synapse), grad, (*space, weight.shape[1]))
    else:
        return _in_parts(_transposed_convolution(weight, synapse, space), grad, (*space, weight.shape[1]))
    return with_channels(plan.respond(grad.contiguous(), rows), plan.out_channels)


def _mirrored(weight: Tensor) -> Tensor:
    return weight.transpose(0, 1).flip(tuple(range(2, weight.ndim)))


def _paired_convolution(weight: Tensor, synapse: Synapse) -> Callable[[Tensor], Tensor]:
    """So few channels would leave half of each register idle. Two neighbours along x fill it."""
    mirrored, dims = _mirrored(weight), len(synapse.kernel)
    paired = torch.cat([functional.pad(mirrored, (0, 1)), functional.pad(mirrored, (1, 0))])
    stride = (1, 1, 2)[-dims:]
    return partial(getattr(functional, f"conv{dims}d"), weight=paired, stride=stride, padding=synapse.padding)


def _transposed_convolution(
    weight: Tensor, synapse: Synapse, space: torch.Size
) -> Callable[[Tensor], Tensor]:
    lost = [(size - taps % 2) % synapse.stride for size, taps in zip(space, synapse.kernel, strict=True)]
    convolve = getattr(functional, f"conv_transpose{len(space)}d")
    return partial(
        convolve, weight=weight, stride=synapse.stride, padding=synapse.padding, output_padding=lost
    )


def _in_parts(convolve: Callable[[Tensor], Tensor], grad: Tensor, shape: tuple[int, ...]) -> Tensor:
    def part_of(frames: Tensor) -> Tensor:
        return convolve(frames.movedim(-1, 1)).movedim(1, -1).reshape(-1, *shape)

    frames, each = grad.flatten(0, 1), max(1, PART_BYTES // (4 * torch.Size(shape).numel()))
    if len(frames) <= each:
        return part_of(frames).unflatten(0, grad.shape[:2])
    result = empty((len(frames), *shape))
    for source, target in zip(frames.split(each), result.split(each), strict=True):
        target.copy_(part_of(source))
    return result.unflatten(0, grad.shape[:2])
