"""α-XNOR attention in Triton. One program has one head of one sample at one step.

KᵀV never leaves its registers, and the backward pass recomputes it. Nothing assumes zeros and ones, since
only the host could check that. For spikes every sum is a whole number, and exact.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from spikewise.ops.cuda.launch import kernel, launch, operator, power_of_two, read

SMALLEST_PRODUCT = 16


@triton.jit
def _product(left: tl.tensor, right: tl.tensor) -> Any:
    """On tensor cores, to float32's precision."""
    return tl.dot(left, right, input_precision="tf32x3")


@triton.jit
def _locate(
    start: tl.tensor,
    tokens: tl.tensor,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> Any:
    """Where this head's tokens from `start` lie in Q and in the current, and which of them exist."""
    token, lane = start + tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    row = (tl.program_id(0) // HEADS).to(tl.int64) * tokens + token
    channel = tl.program_id(0) % HEADS * DIM + lane
    return row * (3 * HEADS * DIM) + channel, row * (HEADS * DIM) + channel, (token < tokens) & (lane < DIM)


@triton.jit
def _pair_up(
    qkv: tl.tensor,
    tokens: tl.tensor,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> Any:
    """KᵀV, and the sum of V over tokens."""
    pairs, values = tl.zeros((LANES, LANES), tl.float32), tl.zeros((LANES,), tl.float32)
    for start in range(0, tokens, ROWS):
        at, _, mask = _locate(start, tokens, HEADS, DIM, ROWS, LANES)
        v = read(qkv + at + 2 * HEADS * DIM, mask)
        pairs += _product(tl.trans(read(qkv + at + HEADS * DIM, mask)), v)
        values += tl.sum(v, 0)
    return pairs, values[None, :]


@kernel
def _attend(
    qkv: tl.tensor,
    current: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    alpha: tl.tensor,
    tokens: tl.int32,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    pairs, values = _pair_up(qkv, tokens, HEADS, DIM, ROWS, LANES)
    all_pairs = tl.sum(pairs, 0)[None, :]
    for start in range(0, tokens, ROWS):
        at, own, mask = _locate(start, tokens, HEADS, DIM, ROWS, LANES)
        q = read(qkv + at, mask)
        both = _product(q, pairs)
        neither = (DIM - tl.sum(q, 1)[:, None]) * values - (all_pairs - both)
        tl.store(current + own, tl.load(gain) * (both + alpha * neither) + tl.load(shift) * values, mask)


@kernel
def _attend_backward(
    qkv: tl.tensor,
    grad: tl.tensor,
    grad_qkv: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    alpha: tl.tensor,
    tokens: tl.int32,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    pairs, values = _pair_up(qkv, tokens, HEADS, DIM, ROWS, LANES)
    per_spike = tl.trans(tl.load(gain) * (pairs - alpha * (values - pairs)))
    spiking, total = tl.zeros((LANES, LANES), tl.float32), tl.zeros((LANES,), tl.float32)
    for start in range(0, tokens, ROWS):
        at, own, mask = _locate(start, tokens, HEADS, DIM, ROWS, LANES)
        incoming = read(grad + own, mask)
        tl.store(grad_qkv + at, _product(incoming, per_spike), mask)
        spiking += _product(tl.trans(read(qkv + at, mask)), incoming)
        total += tl.sum(incoming, 0)
    grad_pairs = tl.load(gain) * (spiking - alpha * (total[None, :] - spiking))
    grad_values = tl.load(gain) * alpha * (DIM * total - tl.sum(spiking, 0)) + tl.load(shift) * total
    for start in range(0, tokens, ROWS):
        at, own, mask = _locate(start, tokens, HEADS, DIM, ROWS, LANES)
        at_k, at_v = at + HEADS * DIM, at + 2 * HEADS * DIM
        tl.store(grad_qkv + at_k, _product(read(qkv + at_v, mask), tl.trans(grad_pairs)), mask)
        tl.store(grad_qkv + at_v, _product(read(qkv + at_k, mask), grad_pairs) + grad_values[None, :], mask)


def _launch(compiled: Any, heads: int, qkv: Tensor, *arguments: Any) -> None:
    items, dim = qkv.shape[0] * qkv.shape[1], qkv.shape[-1] // (3 * heads)
    tokens, lanes = qkv.numel() // (items * qkv.shape[-1]), max(power_of_two(dim), SMALLEST_PRODUCT)
    launch(compiled, (items * heads,), qkv, *arguments, tokens, HEADS=heads, DIM=dim, ROWS=32, LANES=lanes)


@operator("current")
def attend(qkv: Tensor, current: Tensor, gain: Tensor, shift: Tensor, alpha: float, heads: int) -> None:
    _launch(_attend, heads, qkv, current, gain, shift, alpha)


@operator("grad_qkv")
def attend_backward(
    qkv: Tensor, grad: Tensor, grad_qkv: Tensor, gain: Tensor, shift: Tensor, alpha: float, heads: int
) -> None:
    _launch(_attend_backward, heads, qkv, grad, grad_qkv, gain, shift, alpha)
