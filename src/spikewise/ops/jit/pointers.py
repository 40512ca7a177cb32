"""Raw pointers. Kernels index them with 64-bit offsets, free of Numba's array bookkeeping."""

from typing import Annotated, Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

Floats = Annotated[Any, types.CPointer(types.float32), torch.float32]
Bytes = Annotated[Any, types.CPointer(types.uint8), torch.uint8]
Doubles = Annotated[Any, types.CPointer(types.float64), torch.float64]
Ints = Annotated[Any, types.CPointer(types.int64), torch.int64]

_HELPER: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inline: Any = njit(forceinline=True, **_HELPER)
"""Marks a function that only kernels call, and that becomes part of its caller."""
subroutine: Any = njit(**_HELPER)
"""Like `inline`, for a whole loop that is worth registers of its own."""
primitive: Any = intrinsic
"""Marks a function given as LLVM instructions. Callers leave out its first parameter."""

signed: Any = np.int64
"""Numba widens a byte to an unsigned word, and mixes that with a signed one as a float."""

WORD = ir.IntType(64)


def address(builder: Any, pointer: Any, offset: Any, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), pointee.as_pointer())


def write(builder: Any, value: Any, pointer: Any, offset: Any, align: int) -> None:
    """Store `value`, and keep the loop around it as it is written.

    LLVM unrolls no loop that holds assembly, even none. Most loops here are short, and setting up their
    unrolled forms would take longer than running them.
    """
    builder.store(value, address(builder, pointer, offset, value.type), align=align)
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@primitive
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@primitive
def cast(typing: Any, pointer: Any, number: Any) -> Any:
    """The same address, read as NumPy's type `number`."""
    result = types.CPointer(number.instance_type)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(pointer, number), emit


@primitive
def given(typing: Any, pointer: Any) -> Any:
    """False where the job holds None in place of a tensor."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.ptrtoint(args[0], WORD), WORD(0))

    return types.boolean(pointer), emit


@primitive
def prefetch(typing: Any, pointer: Any, offset: Any) -> Any:
    """Ask for a cache line that will be read soon. Any address is safe."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        line, number = address(builder, args[0], args[1], ir.IntType(8)), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [line.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [line, number(0), number(2), number(1)])  # to read, second-level cache, data

    return types.void(pointer, types.intp), emit


@primitive
def load_word(typing: Any, pointer: Any, offset: Any) -> Any:
    """Eight bytes from any address, the first in the lowest bits."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load(address(builder, args[0], args[1], WORD), align=1)

    return types.int64(pointer, types.intp), emit


@primitive
def store_word(typing: Any, pointer: Any, offset: Any, word: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        write(builder, args[2], args[0], args[1], align=1)

    return types.void(pointer, types.intp, types.int64), emit


@primitive
def count_ones(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@primitive
def lowest_one(typing: Any, word: Any) -> Any:
    """The index of the lowest set bit of a word that is not 0."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


@primitive
def differing_bytes(typing: Any, pointer: Any, first: Any, second: Any) -> Any:
    """Compare 32 bytes at each offset. Bit i of the result says that the i-th pair differs."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        block = ir.VectorType(ir.IntType(8), 32)
        left, right = (builder.load(address(builder, args[0], offset, block), align=1) for offset in args[1:])
        return builder.zext(builder.bitcast(builder.icmp_unsigned("!=", left, right), ir.IntType(32)), WORD)

    return types.int64(pointer, types.intp, types.intp), emit
