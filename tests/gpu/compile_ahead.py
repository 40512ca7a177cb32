"""Compile every Triton kernel for an architecture, with no GPU: `python compile_ahead.py 90`.

The operations run as usual on CPU tensors, but each launch stops at its binary. Prints the kernels' names.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from spikewise.nn import LIF
from spikewise.ops.cuda.autograd import attention, norm_fire_pool

LEAVES = (
    ((1, 2, 4, 4, 4, 8), "max", torch.bfloat16),
    ((4, 2, 4, 4, 48), "count", torch.float32),
    ((4, 2, 4, 384), None, torch.bfloat16),
)
binaries = []


class AbsentGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_only(kernel, grid):
    return lambda *arguments, **constants: binaries.append(kernel.warmup(*arguments, grid=grid, **constants))


def compile_all():
    triton.runtime.driver.set_active(AbsentGpu())
    JITFunction.__getitem__ = compile_only
    for shape, pool, dtype in LEAVES:
        current = torch.zeros(shape, dtype=dtype, requires_grad=True)
        norm_fire_pool(current, torch.nn.BatchNorm1d(shape[-1]), LIF(), pool, 4, dtype)[0].sum().backward()
    current = torch.zeros(1, 2, 5, requires_grad=True)
    norm_fire_pool(current, None, LIF(), None, 1, torch.float32)[0].sum().backward()
    norm_fire_pool(current, None, LIF(), None, 1, torch.float32, torch.zeros(2, 5))
    for heads, width, dtype in ((8, 64, torch.float32), (12, 384, torch.bfloat16)):
        qkv = torch.zeros(1, 1, 4, 3 * width, dtype=dtype, requires_grad=True)
        attention(qkv, heads, 0.3, 1.0, 0.0).sum().backward()


if __name__ == "__main__":
    compile_all()
    for binary in binaries:
        assert binary.asm["cubin"] and f".target sm_{sys.argv[1]}" in binary.asm["ptx"]
        assert "atom." not in binary.asm["ptx"], "atomics would add in any order"
        print(binary.name)
