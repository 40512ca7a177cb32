"""How near each kernel is to the machine's ceilings: `python -m benchmarks.kernels`.

Inputs are random, so no background is skipped. Each kernel is charged only for the work that its method
cannot avoid: multiply-adds, rows of weights added, or bytes read and written.
"""

import math
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import torch

from benchmarks import machine
from benchmarks.timing import Work, figure, print_header, print_row, race
from spikewise.nn import LIF, Synapse
from spikewise.ops import bits
from spikewise.ops.attention.cpu import Scoring, attend, attend_backward
from spikewise.ops.jit.launch import kernel
from spikewise.ops.jit.pointers import Floats
from spikewise.ops.jit.vectors import REGISTER_LANES, fma, load_like, store, zeros
from spikewise.ops.neuron.cpu import Dynamics, fire, fire_backward
from spikewise.ops.norm.cpu import OFFSET, Lines, blend_, sum_powers
from spikewise.ops.pool.cpu import max_pool
from spikewise.ops.pool.reference import Pool
from spikewise.ops.synapse.cpu import Plan

STEPS, RATE = 4, 0.3
DYNAMICS = Dynamics.of(LIF(), STEPS)
CUBE, SQUARE = Synapse((3, 3, 3)), Synapse((3, 3))
ROWS, ARITHMETIC = "rows from the nearest cache", "multiply-adds in registers"
HELD, HALF_HELD = 8 * REGISTER_LANES, 4 * REGISTER_LANES
"""Floats in enough registers that no addition waits for the last."""
Case = tuple[str, Work, float, str]
"""A name, the call, its amount of work, and the ceiling for that kind of work."""


class CeilingJob(NamedTuple):
    rows: Floats
    repeats: int


@kernel(CeilingJob)
def _add_rows(task: int, jobs: Any, scratch: Floats) -> None:
    total = zeros(HELD)
    for addition in range(jobs[0].repeats):
        total += load_like(jobs[0].rows, (addition * 5 & 15) * HELD, total)
    store(scratch, 0, total)


@kernel(CeilingJob)
def _multiply_add(task: int, jobs: Any, scratch: Floats) -> None:
    first, second = load_like(jobs[0].rows, 0, zeros(HELD)), load_like(jobs[0].rows, HELD, zeros(HALF_HELD))
    factor = jobs[0].rows[0]
    for _ in range(jobs[0].repeats):
        first, second = fma(first, factor, factor), fma(second, factor, factor)
    store(scratch, 0, first)
    store(scratch, HELD, second)


def spikes(*shape: int) -> torch.Tensor:
    return (torch.rand(shape) < RATE).float()


def synapses() -> Iterator[Case]:
    for synapse, channels, width, fed_by, shape in [
        (CUBE, 1, 8, "values", (1, 1, 96, 112, 96)),
        (Synapse(), 1536, 384, "values", (STEPS, 16, 64)),
        (CUBE, 8, 16, "spikes", (STEPS, 1, 48, 56, 48)),
        (CUBE, 32, 64, "spikes", (STEPS, 1, 12, 14, 12)),
        (SQUARE, 192, 384, "spikes", (STEPS, 4, 16, 16)),
        (Synapse(), 384, 1536, "counts", (STEPS, 16, 64)),
    ]:
        plan, ones = Plan.of(synapse, channels, width, fed_by), torch.ones(width)
        weight, inputs = torch.randn(width, channels, *synapse.kernel), spikes(*shape, channels)
        if fed_by != "spikes":
            inputs = (
                torch.rand_like(inputs) if fed_by == "values" else inputs * torch.randint_like(inputs, 1, 3)
            )
        products = math.prod(shape) * weight.numel()
        share = {"byte table": 1 / 8, "nibble table": 1 / 4}.get(plan.name, RATE)
        amount = (2 * products, ARITHMETIC) if plan.name == "dense" else (4 * products * share, ROWS)
        name, compact = f"{plan.name}, {channels} to {width} channels", plan.compact(inputs)
        respond = partial(plan.fire, compact, plan.lay_out(weight), ones, ones, DYNAMICS)
        yield f"{name}, with the neuron", respond, *amount
        if fed_by != "counts":
            gradient = partial(plan.weight_gradient, compact, torch.randn(*shape, width))
            yield f"{name}, weight gradient", gradient, *amount


def elementwise() -> Iterator[Case]:
    current = torch.randn(STEPS, 2, 48, 56, 48, 16) + 1
    lines, size = Lines.of(current.shape, along_x=True), current.nbytes
    numbers, packed = torch.ones(OFFSET + 1, lines.size), fire(lines, current, DYNAMICS, None)
    fired, maxima, pooled = bits.unpack(packed, 16), max_pool(packed), torch.randn(STEPS, 2, 24, 28, 24, 16)
    grad = torch.zeros_like(current)

    def backward(incoming: torch.Tensor, pool: Pool | None) -> None:
        fire_backward(lines, incoming, current, DYNAMICS, numbers, pool, packed, maxima, grad)

    for name, work, moved in [
        ("batch statistics", partial(sum_powers, lines, current), size),
        ("neuron", partial(fire, lines, current, DYNAMICS, numbers), size),
        ("pack", partial(bits.pack, fired), size),
        ("unpack", partial(bits.unpack, packed, 16), size),
        ("max pool", partial(max_pool, packed), packed.nbytes + maxima.nbytes),
        ("neuron, backward", partial(backward, fired, None), 3 * size),
        ("neuron and max pool, backward", partial(backward, pooled, "max"), 2.125 * size),
        ("batch norm, backward", partial(blend_, lines, grad, current, numbers), 3 * size),
    ]:
        yield name, work, moved, machine.COPY


def attention() -> Iterator[Case]:
    qkv, scoring = bits.pack(spikes(STEPS, 16, 64, 3 * 384))[0], Scoring(12, 32, 0.3, 0.2, -1.0)
    attended = attend(qkv, scoring)
    product = 2 * attended.numel() * scoring.dim
    yield "attention", partial(attend, qkv, scoring), 2 * product, ARITHMETIC
    yield "attention, backward", partial(attend_backward, qkv, scoring, attended), 5 * product, ARITHMETIC


def rate(work: Work, amount: float) -> float:
    work()
    return amount / median(race({"work": work}, 3, min_seconds=0.1)["work"])


def main() -> None:
    print(machine.describe())
    threads, job = torch.get_num_threads(), CeilingJob(torch.zeros(16, HELD), 10**6)
    floats = threads * job.repeats * HELD
    jobs = machine.ceilings() | {
        ROWS: (partial(_add_rows, threads, job, HELD), 4 * floats, " GB/s"),
        ARITHMETIC: (partial(_multiply_add, threads, job, 2 * HELD), 3 * floats, " GFLOP/s"),
    }
    ceilings = {name: rate(work, amount) for name, (work, amount, _) in jobs.items()}
    print_header("Kernels against the ceilings", ["kernel", "rate", "ceiling", "share"])
    for cases in (synapses(), elementwise(), attention()):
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
