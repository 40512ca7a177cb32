"""α-XNOR attention on packed spikes. Only the channels that spiked do any work."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from spikewise.ops.jit.buffers import empty
from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Bytes, Floats, at, count_ones, lowest_one, signed
from spikewise.ops.jit.vectors import LANES, add_to, clear, load, store, where, zeros


class Job(NamedTuple):
    qkv: Bytes
    token_bytes: int
    tokens: int
    heads: int
    dim: int
    alpha: float
    gain: float
    shift: float
    current: Floats


@kernel(Job)
def _attend(task: int, jobs: Any, scratch: Floats) -> None:
    job = jobs[0]
    item, head = divmod(task, job.heads)
    dim, groups, width = job.dim, job.dim // LANES, job.heads * job.dim
    queries = at(job.qkv, item * job.tokens * job.token_bytes + head * groups)
    keys, values = at(queries, width // LANES), at(queries, 2 * width // LANES)
    row, value_sum, pair_sum, pairs = scratch, at(scratch, dim), at(scratch, 2 * dim), at(scratch, 3 * dim)
    clear(scratch, (3 + dim) * dim)

    for token in range(job.tokens):
        for group in range(groups):
            value = where(values[token * job.token_bytes + group], 1.0, 0.0)
            store(row, group * LANES, value)
            add_to(value_sum, group * LANES, value)
        for group in range(groups):
            key = signed(keys[token * job.token_bytes + group])
            while key:
                for lane in range(0, dim, LANES):
                    add_to(pairs, (group * LANES + lowest_one(key)) * dim + lane, load(row, lane))
                key &= key - 1
    for channel in range(dim):
        for lane in range(0, dim, LANES):
            add_to(pair_sum, lane, load(pairs, channel * dim + lane))

    for token in range(job.tokens):
        silent = dim
        for group in range(groups):
            query = signed(queries[token * job.token_bytes + group])
            silent -= count_ones(query)
        current = at(job.current, (item * job.tokens + token) * width + head * dim)
        for lane in range(0, dim, LANES):
            both = zeros(LANES)
            for group in range(groups):
                query = signed(queries[token * job.token_bytes + group])
                while query:
                    both += load(pairs, (group * LANES + lowest_one(query)) * dim + lane)
                    query &= query - 1
            neither = load(value_sum, lane) * silent - (load(pair_sum, lane) - both)
            store(current, lane, (both + neither * job.alpha) * job.gain + load(value_sum, lane) * job.shift)


def xnor_attention(qkv: Tensor, heads: int, dim: int, alpha: float, gain: float, shift: float) -> Tensor:
    """Packed Q, K and V side by side -> the current [T, B, *space, heads·dim]. 8 must divide `dim`."""
    current = empty((*qkv.shape[:-1], heads * dim))
    job = Job(qkv, qkv.shape[-1], math.prod(qkv.shape[2:-1]), heads, dim, alpha, gain, shift, current)
    _attend(math.prod(qkv.shape[:2]) * heads, job, (3 + dim) * dim)
    return current
