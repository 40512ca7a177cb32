"""α-XNOR attention on packed spikes, forward and backward. A task is one head of one step of one sample.

With P = KᵀV and s = Σv, token i receives k·(qP + α·((d − |q|)·s − (1 − q)P)) + b·s.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from spikewise.ops.jit.buffers import ceil_div, empty
from spikewise.ops.jit.launch import Kernel, kernel
from spikewise.ops.jit.pointers import (
    Bytes,
    Floats,
    at,
    cast,
    count_ones,
    inline,
    lowest_one,
    signed,
    subroutine,
)
from spikewise.ops.jit.vectors import LANES, add_to, clear, fma, load, store, where, zeros


class Scoring(NamedTuple):
    heads: int
    dim: int
    alpha: float
    gain: float
    shift: float


class Job(NamedTuple):
    scoring: Scoring
    qkv: Bytes
    token_bytes: int
    tokens: int
    current: Floats
    """Written by the forward pass. For the backward pass, its gradient."""
    grad_qkv: Floats


class Head(NamedTuple):
    """A head's spikes, and its sums as rows of `size` floats: its width in whole vectors."""

    size: int
    queries: Bytes
    keys: Bytes
    values: Bytes
    pairs: Floats
    value_sum: Floats
    row: Floats
    spare: Floats
    """Zeros: two matrices and two rows."""


@inline
def _add_to_rows(head: Head, spikes: Bytes, token: int, matrix: Floats) -> None:
    """Add `head.row` to the rows of the channels in which the token spiked."""
    for first in range(0, head.size, LANES):
        bits = signed(spikes[token * head.size + first >> 3])
        while bits:
            for lane in range(0, head.size, LANES):
                add_to(matrix, (first + lowest_one(bits)) * head.size + lane, load(head.row, lane))
            bits &= bits - 1


@inline
def _sum_of_rows(head: Head, spikes: Bytes, token: int, matrix: Floats, lane: int) -> Any:
    total = zeros(LANES)
    for first in range(0, head.size, LANES):
        bits = signed(spikes[token * head.size + first >> 3])
        while bits:
            total += load(matrix, (first + lowest_one(bits)) * head.size + lane)
            bits &= bits - 1
    return total


@inline
def _silent_channels(head: Head, token: int, dim: int) -> int:
    for first in range(0, head.size, LANES):
        dim -= count_ones(signed(head.queries[token * head.size + first >> 3]))
    return dim


@inline
def _write(head: Head, target: Floats, lane: int, dim: int, vector: Any) -> None:
    """Store a vector of a head's channels without touching the next head's."""
    if lane + LANES <= dim:
        store(target, lane, vector)
    else:
        store(head.row, lane, vector)
        for channel in range(lane, dim):
            target[channel] = head.row[channel]


@subroutine
def _open_head(job: Job, task: int, scratch: Floats) -> Head:
    heads, dim = job.scoring.heads, job.scoring.dim
    size = dim + LANES - 1 & -LANES
    floats, part_bytes = (3 * size + 4) * size, job.tokens * size >> 3
    clear(scratch, floats)
    spikes = cast(at(scratch, floats), np.uint8)
    tokens = at(job.qkv, task // heads * job.tokens * job.token_bytes)
    for part in range(3):
        for lane in range(0, size, LANES):
            first, count = (part * heads + task % heads) * dim + lane, min(LANES, dim - lane)
            for token in range(job.tokens):
                row = at(tokens, token * job.token_bytes)
                both = signed(row[first >> 3]) | signed(row[first + count - 1 >> 3]) << 8
                spikes[part * part_bytes + (token * size + lane >> 3)] = (
                    both >> (first & 7) & (1 << count) - 1
                )
    keys, values, pairs = at(spikes, part_bytes), at(spikes, 2 * part_bytes), at(scratch, 2 * size)
    head = Head(size, spikes, keys, values, pairs, scratch, at(scratch, size), at(pairs, size * size))
    for token in range(job.tokens):
        for lane in range(0, size, LANES):
            value = where(values[token * size + lane >> 3], 1.0, 0.0)
            store(head.row, lane, value)
            add_to(head.value_sum, lane, value)
        _add_to_rows(head, keys, token, pairs)
    return head


@kernel(Job)
def _attend(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    heads, dim, alpha, gain, shift = job.scoring
    head = _open_head(job, task, scratch)
    pair_sum = head.spare
    for channel in range(dim):
        for lane in range(0, dim, LANES):
            add_to(pair_sum, lane, load(head.pairs, channel * head.size + lane))
    for token in range(job.tokens):
        current = at(job.current, ((task // heads * job.tokens + token) * heads + task % heads) * dim)
        silent = _silent_channels(head, token, dim)
        for lane in range(0, dim, LANES):
            both, values = (
                _sum_of_rows(head, head.queries, token, head.pairs, lane),
                load(head.value_sum, lane),
            )
            neither = values * silent - (load(pair_sum, lane) - both)
            _write(head, current, lane, dim, (both + neither * alpha) * gain + values * shift)


@kernel(Job)
def _attend_backward(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    heads, dim, alpha, gain, shift = job.scoring
    head, width = _open_head(job, task, scratch), heads * dim
    size, first_token = head.size, task // heads * job.tokens
    grad_pairs, transposed = head.spare, at(head.spare, size * size)
    grad_sum, grad_value_sum = at(transposed, size * size), at(transposed, (size + 1) * size)
    grads = at(job.current, first_token * width + task % heads * dim)
    grad_qkv = at(job.grad_qkv, 3 * first_token * width + task % heads * dim)

    for key in range(dim):
        for value in range(dim):
            per_spike = (1 + alpha) * head.pairs[key * size + value] - alpha * head.value_sum[value]
            transposed[value * size + key] = gain * per_spike
    for token in range(job.tokens):
        grad = at(grads, token * width)
        for lane in range(0, dim, LANES):
            grad_query = zeros(LANES)
            for value in range(dim):
                grad_query = fma(load(transposed, value * size + lane), grad[value], grad_query)
            _write(head, at(grad_qkv, 3 * token * width), lane, dim, grad_query)
        for value in range(dim):
            head.row[value] = grad[value]
        weight = gain * alpha * _silent_channels(head, token, dim) + shift
        for lane in range(0, dim, LANES):
            add_to(grad_sum, lane, load(head.row, lane))
            add_to(grad_value_sum, lane, load(head.row, lane) * weight)
        _add_to_rows(head, head.queries, token, grad_pairs)

    for key in range(dim):
        for value in range(dim):
            total = gain * ((1 + alpha) * grad_pairs[key * size + value] - alpha * grad_sum[value])
            grad_pairs[key * size + value] = transposed[value * size + key] = total
    for token in range(job.tokens):
        for lane in range(0, dim, LANES):
            grad_key = _sum_of_rows(head, head.values, token, transposed, lane)
            grad_value = _sum_of_rows(head, head.keys, token, grad_pairs, lane) + load(grad_value_sum, lane)
            _write(head, at(grad_qkv, (3 * token + 1) * width), lane, dim, grad_key)
            _write(head, at(grad_qkv, (3 * token + 2) * width), lane, dim, grad_value)


def _launch(work: Kernel, qkv: Tensor, scoring: Scoring, current: Tensor, grad_qkv: Tensor | None) -> None:
    tokens, size = math.prod(qkv.shape[2:-1]), ceil_div(scoring.dim, LANES) * LANES
    job = Job(scoring, qkv, qkv.shape[-1], tokens, current, grad_qkv)
    work(qkv.shape[0] * qkv.shape[1] * scoring.heads, job, (3 * size + 4 + tokens) * size)


def attend(qkv: Tensor, scoring: Scoring) -> Tensor:
    """Packed Q, K and V side by side -> the current [T, B, *space, heads·dim]."""
    current = empty((*qkv.shape[:-1], scoring.heads * scoring.dim))
    _launch(_attend, qkv, scoring, current, None)
    return current


def attend_backward(qkv: Tensor, scoring: Scoring, grad: Tensor) -> Tensor:
    grad_qkv = empty((*grad.shape[:-1], 3 * grad.shape[-1]))
    _launch(_attend_backward, qkv, scoring, grad.contiguous(), grad_qkv)
    return grad_qkv
