"""How Triton kernels are declared, tiled, launched and shown to `torch.compile`.

A kernel sees activations as [rows, channels]. Rows are 64-bit. No kernel uses atomics, and its
programs depend only on shapes, so sums are added in one order on every run.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

TILE = 1024
"""Values for each program: 16 bytes of bfloat16 for each thread of its four warps."""
WIDEST = 64
SUMMING_PROGRAMS = 1024
"""Enough to fill the largest GPU, and few enough that adding up their partial sums is free."""

Launch = Callable[..., None]


def kernel(body: Launch) -> Any:
    """Compiled for its constants and types but not its sizes, so a small check runs the real binary."""
    sizes = [name for name, kind in body.__annotations__.items() if kind is tl.int32 or kind is tl.int64]
    return triton.jit(body, do_not_specialize=sizes)


def launch(compiled: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    # Without fused multiply-adds, membranes round as the reference's do, and alike in both passes.
    with torch.cuda.device_of(arguments[0]):
        compiled[grid](*arguments, **constants, enable_fp_fusion=False, num_stages=1)


def operator(*outputs: str) -> Callable[[Launch], Launch]:
    """Makes a custom operator of a function that fills the tensors named `outputs`."""

    def register(function: Launch) -> Launch:
        opaque = torch.library.custom_op(f"spikewise::{function.__name__}", function, mutates_args=outputs)

        @functools.wraps(function)
        def call(*arguments: Any) -> None:
            # The dispatcher costs more than a small kernel, so only the compiler goes through it.
            (opaque if torch.compiler.is_compiling() else function)(*arguments)

        return call

    return register


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def tiling(rows: int, channels: int, size: int = TILE) -> tuple[tuple[int, int], dict[str, int]]:
    """A grid with one program for each tile, and the constants that `locate` needs."""
    lanes = min(power_of_two(channels), WIDEST)
    height = size // lanes
    return (-(-rows // height), -(-channels // lanes)), {"CHANNELS": channels, "ROWS": height, "LANES": lanes}


def summing_programs(values: int, channels: int) -> int:
    """How many programs share the rows of a kernel that leaves a partial sum for each."""
    return max(1, min(values // (2 * TILE), SUMMING_PROGRAMS) // -(-channels // WIDEST))


@triton.jit
def own_channels(LANES: tl.constexpr) -> Any:
    return tl.program_id(1) * LANES + tl.arange(0, LANES)


@triton.jit
def locate(
    tile: tl.tensor, rows: tl.tensor, CHANNELS: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr
) -> Any:
    """The offsets of a tile's values, and which of them exist."""
    row = tl.cast(tile, tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = own_channels(LANES)[None, :]
    return row * CHANNELS + channel, (row < rows) & (channel < CHANNELS)


@triton.jit
def read(pointers: tl.tensor, mask: tl.tensor) -> Any:
    return tl.load(pointers, mask, 0.0).to(tl.float32)
