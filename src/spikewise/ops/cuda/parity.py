"""Each Triton operation against its reference on the CPU. A difference raises `MismatchError`.

The guard runs these on first use, and the tests run them on harder shapes. Triton is imported only
when one runs.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spikewise.ops.attention.reference import xnor_attention
from spikewise.ops.neuron.reference import DEFAULT_NEURON, LIF, lif
from spikewise.ops.pool import reference as pools

MARGIN = 2e-5
"""A charge this near the threshold may fire on one side alone, through rounding."""


class MismatchError(Exception):
    pass


def require_close(name: str, found: Tensor, wanted: Tensor, tolerance: float = 1e-4) -> None:
    """Within `tolerance` of the largest value, or the rounding of a 16-bit type."""
    if tolerance and found.is_floating_point():
        tolerance = max(tolerance, 4 * torch.finfo(found.dtype).eps)
    if found.shape != wanted.shape:
        raise MismatchError(f"{name} has shape {list(found.shape)}, not {list(wanted.shape)}")
    error, size = (
        (found.detach().cpu() - wanted.detach().cpu()).abs().max(),
        wanted.detach().abs().max().cpu(),
    )
    if not error <= tolerance * size:
        raise MismatchError(f"{name} is off by {error:.2g} in values up to {size:.2g}")


def compare_leaf(
    device: str,
    shape: tuple[int, ...],
    steps: int,
    pool: pools.Pool | None,
    norm_mode: str | None,
    purpose: str = "backward",
    dtype: torch.dtype = torch.float32,
    spike_dtype: torch.dtype = torch.float32,
    neuron: LIF = DEFAULT_NEURON,
    momentum: float | None = 0.1,
) -> None:
    """`norm_mode` is "batch", "stored" or None, and `purpose` is "forward", "backward" or "stepwise"."""
    from spikewise.ops.cuda.autograd import norm_fire_pool

    noise = partial(torch.randn, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    channels = shape[-1]
    current = (1.5 * noise(shape) + 0.5 + noise(channels) / 4).to(dtype).float().requires_grad_()
    membrane = noise(shape[1:]) / 2 if purpose == "stepwise" else None
    norm: Any = None
    if norm_mode is not None:
        norm = nn.BatchNorm1d(channels, momentum=momentum, dtype=torch.float32).train(norm_mode == "batch")
        norm.num_batches_tracked += 2
        for numbers in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            numbers.data = 0.5 + noise(channels).abs()
    own_current = current.detach().to(device, dtype).requires_grad_()
    own_norm = None if norm is None else copy.deepcopy(norm).to(device)
    own_membrane = None if membrane is None else membrane.to(device)
    found, after = norm_fire_pool(own_current, own_norm, neuron, pool, steps, spike_dtype, own_membrane)

    drive = current if norm is None else norm(current.flatten(0, -2)).view(shape)
    drive = drive.expand(steps, *shape[1:])
    spikes, wanted_after = lif(drive, membrane, neuron)
    wanted = spikes if pool is None else pools.pool(spikes, pool)
    low, high = (
        lif(drive.detach(), membrane, replace(neuron, threshold=neuron.threshold + margin))[0]
        for margin in (-MARGIN, MARGIN)
    )
    clear = (low == high).flatten(0, -2).all(0)  # Channels are independent, so the doubtful can be left out.

    def compare(name: str, ours: Any, theirs: Any, tolerance: float = 1e-4) -> None:
        require_close(name, ours.cpu().where(clear, 0), theirs.where(clear, 0), tolerance)

    compare("the output", found, wanted, tolerance=0)
    if after is not None:
        compare("the membrane", after, wanted_after)
    if purpose == "backward":
        grad = noise(wanted.shape).to(spike_dtype)
        found.backward(grad.to(device))
        wanted.backward(grad.float())
        compare("the current's gradient", own_current.grad, current.grad)
        for name, parameter in norm.named_parameters() if norm else ():
            compare(f"the gradient of the norm's {name}", getattr(own_norm, name).grad, parameter.grad)
    for name, buffer in norm.named_buffers() if norm else ():
        require_close(name, getattr(own_norm, name), buffer)


def compare_attention(
    device: str,
    shape: tuple[int, ...],
    heads: int,
    purpose: str = "backward",
    dtype: torch.dtype = torch.float32,
    alpha: float = 0.3,
    graded: bool = False,
) -> None:
    from spikewise.ops.cuda.autograd import attention

    generator, gain, shift = torch.Generator().manual_seed(0), 0.37, -0.81
    qkv = torch.rand(shape, generator=generator, dtype=torch.float32)
    qkv = (qkv if graded else qkv < 0.3).to(dtype).float().requires_grad_()
    own = qkv.detach().to(device, dtype).requires_grad_()
    found = attention(own, heads, alpha, gain, shift)
    q, k, v = qkv.flatten(2, -2).unflatten(-1, (3, heads, -1)).permute(3, 0, 1, 4, 2, 5)
    wanted = xnor_attention(q, k, v, alpha, gain, shift).transpose(2, 3).reshape(*shape[:-1], -1)
    require_close("the attention's current", found, wanted, 1e-5)
    if purpose == "backward":
        grad = torch.randn(wanted.shape, generator=generator, dtype=torch.float32)
        (ours,), (theirs,) = (
            torch.autograd.grad(found, own, grad.to(device)),
            torch.autograd.grad(wanted, qkv, grad),
        )
        for name, our_part, their_part in zip("QKV", ours.chunk(3, -1), theirs.chunk(3, -1), strict=True):
            require_close(f"the gradient of {name}", our_part, their_part)
