"""How near each kernel is to the machine's ceilings: `python -m benchmarks.kernels`.

Inputs are random, so no background is skipped. Each kernel is charged only for the work that its method
cannot avoid: multiply-adds, rows of weights added, or bytes read and written.
"""

import math
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import machine
from benchmarks.timing import Work, figure, print_header, print_row, race
from spikewise.nn import LIF, Synapse
from spikewise.ops import bits
from spikewise.ops.attention.cpu import Scoring, attend, attend_backward
from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Floats
from spikewise.ops.jit.vectors import load_like, store, zeros
from spikewise.ops.neuron.cpu import Dynamics, fire, fire_backward
from spikewise.ops.norm.cpu import blend_, moments
from spikewise.ops.pool.cpu import max_pool
from spikewise.ops.synapse.cpu import Plan

STEPS, RATE = 4, 0.3
DYNAMICS = Dynamics.of(LIF(), STEPS)
CUBE, SQUARE = Synapse((3, 3, 3)), Synapse((3, 3))
ROWS = "rows from the nearest cache"
Case = tuple[str, Work, float, str]
"""A name, the call, its amount of work, and the ceiling for that kind of work."""


class RowsJob(NamedTuple):
    rows: Floats
    additions: int


@kernel(RowsJob)
def _add_rows(task: int, jobs: Any, scratch: Floats) -> None:
    total = zeros(64)
    for addition in range(jobs[0].additions):
        total += load_like(jobs[0].rows, (addition * 37 & 63) * 64, total)
    store(scratch, 0, total)


def spikes(*shape: int) -> torch.Tensor:
    return (torch.rand(shape) < RATE).float()


def synapses() -> Iterator[Case]:
    for synapse, channels, width, fed_by, shape in [
        (CUBE, 1, 8, "values", (1, 1, 96, 112, 96)),
        (CUBE, 8, 16, "spikes", (STEPS, 1, 48, 56, 48)),
        (CUBE, 32, 64, "spikes", (STEPS, 1, 12, 14, 12)),
        (Synapse(), 64, 256, "counts", (STEPS, 8, 252)),
        (SQUARE, 192, 384, "spikes", (STEPS, 4, 16, 16)),
        (Synapse(), 384, 1536, "counts", (STEPS, 16, 64)),
    ]:
        plan, weight = (
            Plan.of(synapse, channels, width, fed_by),
            torch.randn(width, channels, *synapse.kernel),
        )
        inputs = plan.compact(
            torch.rand(*shape, channels) if fed_by == "values" else spikes(*shape, channels)
        )
        products = math.prod(shape) * weight.numel()
        share = {"byte table": 1 / 8, "nibble table": 1 / 4}.get(plan.name, RATE)
        amount = (2 * products, machine.PRODUCT) if plan.name == "dense" else (4 * products * share, ROWS)
        name = f"{plan.name}, {channels} to {width} channels"
        operands = inputs, plan.lay_out(weight), None, None
        yield f"{name}, with the neuron", partial(plan.fire, *operands, DYNAMICS, None, False), *amount
        if fed_by != "counts":
            gradient = partial(plan.weight_gradient, inputs, torch.randn(*shape, width))
            yield f"{name}, weight gradient", gradient, *amount


def elementwise() -> Iterator[Case]:
    current, numbers = torch.randn(STEPS, 2, 48, 56, 48, 16) + 1, np.ones((3, 16), np.float32)
    packed, size = fire(current, DYNAMICS, None), current.nbytes
    fired, maxima, pooled = bits.unpack(packed, 16), max_pool(packed), torch.randn(STEPS, 2, 24, 28, 24, 16)
    backward = partial(fire_backward, current=current, dynamics=DYNAMICS, numbers=numbers, bits=packed)
    qkv, scoring = bits.pack(spikes(STEPS, 64, 64, 3 * 384))[0], Scoring(12, 32, 0.3, 0.2, -1.0)
    attended = attend(qkv, scoring)
    for name, work, moved in [
        ("batch statistics", partial(moments, current), size),
        ("neuron", partial(fire, current, DYNAMICS, numbers), size),
        ("pack", partial(bits.pack, fired), size),
        ("unpack", partial(bits.unpack, packed, 16), size),
        ("max pool", partial(max_pool, packed), packed.nbytes + maxima.nbytes),
        ("neuron, backward", partial(backward, fired, pool=None, maxima=None), 3 * size),
        ("neuron and max pool, backward", partial(backward, pooled, pool="max", maxima=maxima), 2.125 * size),
        ("batch norm, backward", partial(blend_, fired.clone(), current, numbers), 3 * size),
        ("attention", partial(attend, qkv, scoring), attended.nbytes),
        ("attention, backward", partial(attend_backward, qkv, scoring, attended), 4 * attended.nbytes),
    ]:
        yield name, work, moved, machine.COPY


def rate(work: Work, amount: float) -> float:
    work()
    return amount / median(race({"work": work}, 3, min_seconds=0.1)["work"])


def main() -> None:
    print(machine.describe())
    threads, additions = torch.get_num_threads(), 10**6
    add_rows = partial(_add_rows, threads, RowsJob(torch.zeros(64, 64), additions), 64)
    jobs = machine.ceilings() | {ROWS: (add_rows, threads * additions * 256, " GB/s")}
    ceilings = {name: rate(work, amount) for name, (work, amount, _) in jobs.items()}
    print_header("Kernels against the ceilings", ["kernel", "rate", "ceiling", "share"])
    for cases in (synapses(), elementwise()):
        for name, work, amount, ceiling in cases:
            found, top, unit = rate(work, amount), ceilings[ceiling], jobs[ceiling][2]
            cells = [
                figure(found / 1e9) + unit,
                f"{ceiling}, {figure(top / 1e9)}{unit}",
                f"{found / top:.0%}",
            ]
            print_row([name, *cells])


if __name__ == "__main__":
    main()
