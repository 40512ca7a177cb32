"""α-XNOR attention on packed spikes, forward and backward. An item is one head of one step of one sample.

With P = KᵀV and s = Σv, token i receives k·(qP + α·((d − |q|)·s − (1 − q)P)) + b·s. A head's matrices
are so small that dense products beat any search for spikes.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikewise.ops.jit.buffers import CPU, ceil_div, empty, largest_divisor
from spikewise.ops.jit.launch import Kernel, kernel
from spikewise.ops.jit.pointers import Bytes, Floats, Ints, at, cast, count_ones, inline, signed, subroutine
from spikewise.ops.jit.vectors import LANES, add_to, clear, load, load_first, store, store_first, where, zeros
from spikewise.ops.synapse.dense import DENSE_PANELS, TOGETHER, Pass, gather_dense, panel_for, sum_rows

TOKEN_MATRICES, SQUARE_MATRICES = 5, 3


class Scoring(NamedTuple):
    heads: int
    dim: int
    alpha: float
    gain: float
    shift: float


class Shape(NamedTuple):
    tokens: int
    panel: int
    size: int
    """Floats in a row of a head's matrices: its width in whole panels."""
    rows: Ints
    columns: Ints
    """The offsets of a matrix's rows and of its columns."""


class Job(NamedTuple):
    scoring: Scoring
    shape: Shape
    qkv: Bytes
    token_bytes: int
    each: int
    current: Floats
    """Written by the forward pass. For the backward pass, its gradient."""
    grad_qkv: Floats


class Head(NamedTuple):
    queries: Floats
    keys: Floats
    values: Floats
    product: Floats
    grads: Floats
    """These five have a row for each token, and the next three one for each channel."""
    pairs: Floats
    square: Floats
    transposed: Floats
    value_sum: Floats
    row: Floats
    other_row: Floats
    silent: Ints
    """For each query, its channels without a spike."""


@subroutine
def _multiply(job: Job, left: Floats, transpose: bool, right: Floats, product: Floats) -> None:
    """[tokens, dim]·[dim, dim], or with `transpose`, [tokens, dim]ᵀ·[tokens, dim]."""
    shape, dim = job.shape, job.scoring.dim
    starts, offsets = (shape.columns, shape.rows) if transpose else (shape.rows, shape.columns)
    count, terms = (dim, shape.tokens) if transpose else (shape.tokens, dim)
    for lane in range(0, shape.size, shape.panel):
        work = Pass(starts, count, offsets, terms, at(right, lane), at(product, lane), shape.size, True)
        gather_dense(shape.panel, left, work)


@inline
def _write(target: Floats, source: Floats, dim: int) -> None:
    """Copy a head's channels without touching the next head's."""
    for lane in range(0, dim & -LANES, LANES):
        store(target, lane, load(source, lane))
    rest = dim % LANES
    if rest:
        store_first(at(target, dim - rest), rest, load_first(at(source, dim - rest), rest, zeros(LANES)))


@subroutine
def _open_head(job: Job, item: int, scratch: Floats) -> Head:
    heads, dim, tokens, size = job.scoring.heads, job.scoring.dim, job.shape.tokens, job.shape.size
    long, square = (tokens + TOGETHER) * size, (size + TOGETHER) * size
    squares = at(scratch, TOKEN_MATRICES * long)
    rows = at(squares, SQUARE_MATRICES * square)
    head = Head(
        queries=scratch,
        keys=at(scratch, long),
        values=at(scratch, 2 * long),
        product=at(scratch, 3 * long),
        grads=at(scratch, 4 * long),
        pairs=squares,
        square=at(squares, square),
        transposed=at(squares, 2 * square),
        value_sum=rows,
        row=at(rows, size),
        other_row=at(rows, 2 * size),
        silent=cast(at(rows, 3 * size), np.int64),
    )
    clear(head.silent, tokens)
    qkv = at(job.qkv, item // heads * tokens * job.token_bytes)
    for part in range(3):
        matrix = at(scratch, part * long)
        clear(at(matrix, tokens * size), TOGETHER * size)
        for lane in range(0, size, LANES):
            first, count = (part * heads + item % heads) * dim + lane, min(LANES, dim - lane)
            if count <= 0:
                first, count = 1, 0
            for token in range(tokens):
                row = at(qkv, token * job.token_bytes)
                both = signed(row[first >> 3]) | signed(row[first + count - 1 >> 3]) << 8
                spikes = both >> (first & 7) & (1 << count) - 1
                store(matrix, token * size + lane, where(spikes, 1.0, 0.0))
                if part == 0:
                    head.silent[token] += count - count_ones(spikes)
    _multiply(job, head.keys, True, head.values, head.pairs)
    sum_rows(head.values, tokens, size, head.value_sum)
    return head


@subroutine
def _head_forward(job: Job, item: int, scratch: Floats) -> None:
    tokens, size = job.shape.tokens, job.shape.size
    heads, dim, alpha, gain, shift = job.scoring
    head = _open_head(job, item, scratch)
    pair_sum, current = head.row, at(job.current, (item // heads * tokens * heads + item % heads) * dim)
    sum_rows(head.pairs, dim, size, pair_sum)
    _multiply(job, head.queries, False, head.pairs, head.product)
    for token in range(tokens):
        row = at(head.product, token * size)
        for lane in range(0, dim, LANES):
            both, values = load(row, lane), load(head.value_sum, lane)
            neither = values * head.silent[token] - (load(pair_sum, lane) - both)
            store(row, lane, (both + neither * alpha) * gain + values * shift)
        _write(at(current, token * heads * dim), row, dim)


@subroutine
def _write_gradient(job: Job, item: int, part: int, product: Floats) -> None:
    heads, dim, tokens = job.scoring.heads, job.scoring.dim, job.shape.tokens
    target = at(job.grad_qkv, ((3 * (item // heads) * tokens + part) * heads + item % heads) * dim)
    for token in range(tokens):
        _write(at(target, 3 * token * heads * dim), at(product, token * job.shape.size), dim)


@subroutine
def _score(job: Job, head: Head, pairs: Floats, total: Floats) -> None:
    """Write k·((1 + α)·pairs − α·total) to `head.square` and `head.transposed`."""
    size, (_, dim, alpha, gain, _) = job.shape.size, job.scoring
    for key in range(dim):
        for lane in range(0, size, LANES):
            scored = load(pairs, key * size + lane) * (1 + alpha) - load(total, lane) * alpha
            store(head.square, key * size + lane, scored * gain)
        for value in range(dim):
            head.transposed[value * size + key] = head.square[key * size + value]


@subroutine
def _head_backward(job: Job, item: int, scratch: Floats) -> None:
    tokens, size = job.shape.tokens, job.shape.size
    heads, dim, alpha, gain, shift = job.scoring
    head = _open_head(job, item, scratch)
    grad_sum, grad_value_sum = head.row, head.other_row
    grads = at(job.current, (item // heads * tokens * heads + item % heads) * dim)
    clear(head.grads, (tokens + TOGETHER) * size)
    clear(head.transposed, dim * size)
    clear(grad_value_sum, size)
    for token in range(tokens):
        _write(at(head.grads, token * size), at(grads, token * heads * dim), dim)
    for token in range(tokens):
        weight = gain * alpha * head.silent[token] + shift
        for lane in range(0, dim, LANES):
            add_to(grad_value_sum, lane, load(head.grads, token * size + lane) * weight)
    sum_rows(head.grads, tokens, size, grad_sum)

    _score(job, head, head.pairs, head.value_sum)
    _multiply(job, head.grads, False, head.transposed, head.product)
    _write_gradient(job, item, 0, head.product)

    _multiply(job, head.queries, True, head.grads, head.pairs)
    _score(job, head, head.pairs, grad_sum)
    _multiply(job, head.values, False, head.transposed, head.product)
    _write_gradient(job, item, 1, head.product)
    _multiply(job, head.keys, False, head.square, head.product)
    for token in range(tokens):
        for lane in range(0, dim, LANES):
            add_to(head.product, token * size + lane, load(grad_value_sum, lane))
    _write_gradient(job, item, 2, head.product)


@kernel(Job)
def _attend(task: int, jobs: Any, scratch: Floats) -> None:
    for item in range(task * jobs[0].each, (task + 1) * jobs[0].each):
        _head_forward(jobs[0], item, scratch)


@kernel(Job)
def _attend_backward(task: int, jobs: Any, scratch: Floats) -> None:
    for item in range(task * jobs[0].each, (task + 1) * jobs[0].each):
        _head_backward(jobs[0], item, scratch)


@functools.lru_cache(maxsize=1024)
def _shape(tokens: int, dim: int) -> tuple[Shape, int]:
    """And the floats of scratch that a head takes."""
    panel = panel_for(dim, DENSE_PANELS)
    size = ceil_div(dim, panel) * panel
    rows = TOKEN_MATRICES * (tokens + TOGETHER) + SQUARE_MATRICES * (size + TOGETHER) + 3
    offsets = torch.arange(tokens + TOGETHER, device=CPU) * size, torch.arange(dim + TOGETHER, device=CPU)
    return Shape(tokens, panel, size, *offsets), rows * size + 2 * tokens


def _launch(work: Kernel, qkv: Tensor, scoring: Scoring, current: Tensor, grad_qkv: Tensor | None) -> None:
    steps, batch, *space, token_bytes = qkv.shape
    shape, scratch = _shape(math.prod(space), scoring.dim)
    # Neighbouring heads share cache lines, so one thread takes as many as still leaves work for the others.
    items = steps * batch * scoring.heads
    each = largest_divisor(scoring.heads, items // torch.get_num_threads())
    work(items // each, Job(scoring, shape, qkv, token_bytes, each, current, grad_qkv), scratch)


def attend(qkv: Tensor, scoring: Scoring) -> Tensor:
    """Packed Q, K and V side by side -> the current [T, B, *space, heads·dim]."""
    current = empty((*qkv.shape[:-1], scoring.heads * scoring.dim))
    _launch(_attend, qkv, scoring, current, None)
    return current


def attend_backward(qkv: Tensor, scoring: Scoring, grad: Tensor) -> Tensor:
    grad_qkv = empty((*grad.shape[:-1], 3 * grad.shape[-1]))
    _launch(_attend_backward, qkv, scoring, grad.contiguous(), grad_qkv)
    return grad_qkv
