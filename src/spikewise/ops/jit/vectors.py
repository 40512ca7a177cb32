"""A float32 vector for Numba. LLVM maps a vector of any length onto the machine's own registers.

No operation here is fast-math: `a * b + c` rounds twice, as PyTorch does, and `fma` is explicit.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from spikewise.ops.jit.pointers import WORD, address, inline, primitive, write

LANES = 8
"""The length of a vector unless another is asked for. Its spikes make one byte."""
WIDE = 2 * LANES
"""The length for elementwise work, wherever the channels divide by it."""
INT = ir.IntType(32)


_FEATURES = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()  # type: ignore[attr-defined]
REGISTER_LANES, REGISTER_FLOATS = (16, 32 * 16) if "+avx512f" in _FEATURES else (8, 16 * 8)
"""In one vector register, and in all of them. NEON's 32 registers of 4 count as AVX2's 16 of 8."""


class Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"float32x{length}")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(ir.FloatType(), self.length)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


GROUP = Vector(LANES)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """`value` as a vector: a number goes into every lane."""
    if isinstance(kind, Vector):
        return value
    first = builder.insert_element(
        vector.llvm(None), context.cast(builder, value, kind, types.float32), INT(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(INT, vector.length)(None))


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    vector = next(kind for kind in signature.args if isinstance(kind, Vector))
    return [_spread(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True)]


def _call_llvm(builder: Any, name: str, operands: list[Any]) -> Any:
    kind = operands[0].type
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32")
    return builder.call(function, operands)


def _define(function: Callable[..., Any], instruction: str) -> None:
    def result(left: Any, right: Any) -> Vector | None:
        return next((kind for kind in (left, right) if isinstance(kind, Vector)), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, args))

    type_callable(function)(lambda context: result)
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


def _zeros(typing: Any, length: Any) -> Any:
    """A vector of zeros. Its length must be a constant."""
    vector = Vector(length.literal_value)
    return vector(length), lambda *_: vector.llvm(None)


zeros: Any = intrinsic(prefer_literal=True)(_zeros)


def for_lengths(lengths: Sequence[int], function: Any) -> Any:
    """`function(zeros(length), ...)` as a function of `(wanted, ...)`: the first length that holds it."""
    first, *rest = lengths
    if not rest:
        return inline(lambda _, *arguments: function(zeros(first), *arguments))
    others = for_lengths(rest, function)

    @inline
    def choose(wanted: int, *arguments: Any) -> None:
        if wanted <= first:
            function(zeros(first), *arguments)
        else:
            others(wanted, *arguments)

    return choose


@inline
def widest(channels: int) -> int:
    return LANES if channels % WIDE else WIDE


@primitive
def load_like(typing: Any, pointer: Any, offset: Any, like: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load(address(builder, args[0], args[1], like.llvm), align=4)

    return like(pointer, types.intp, like), emit


@inline
def load(pointer: Any, offset: int) -> Any:
    return load_like(pointer, offset, zeros(LANES))


@primitive
def store(typing: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        write(builder, args[2], args[0], args[1], align=4)

    return types.void(pointer, types.intp, vector), emit


def _first_lanes(context: Any, builder: Any, count: Any, vector: Vector) -> Any:
    lanes = vector.llvm([float(lane) for lane in range(vector.length)])
    return builder.fcmp_ordered("<", lanes, _spread(context, builder, count, types.int64, vector))


def _call_masked(builder: Any, name: str, vector: Vector, result: Any, operands: list[Any]) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    name = f"llvm.masked.{name}.v{vector.length}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


@primitive
def load_first(typing: Any, pointer: Any, count: Any, rest: Any) -> Any:
    """`rest` with its first `count` lanes from memory. Nothing past them is read."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        mask = _first_lanes(context, builder, args[1], rest)
        return _call_masked(builder, "load", rest, rest.llvm, [args[0], INT(4), mask, args[2]])

    return rest(pointer, types.int64, rest), emit


@primitive
def store_first(typing: Any, pointer: Any, count: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        mask = _first_lanes(context, builder, args[1], vector)
        _call_masked(builder, "store", vector, ir.VoidType(), [args[2], args[0], INT(4), mask])

    return types.void(pointer, types.int64, vector), emit


@inline
def add_to(pointer: Any, offset: int, vector: Any) -> None:
    store(pointer, offset, load_like(pointer, offset, vector) + vector)


@inline
def clear(pointer: Any, count: int) -> None:
    for offset in range(count):
        pointer[offset] = 0


@primitive
def length(typing: Any, vector: Any) -> Any:
    return types.int64(vector), lambda *_: WORD(vector.length)


@primitive
def fma(typing: Any, vector: Any, factor: Any, term: Any) -> Any:
    """vector·factor + term, in one instruction where the machine has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm(builder, "fmuladd", _operands(context, builder, signature, args))

    return vector(vector, factor, term), emit


def _comparison(symbol: str, nan: bool) -> Any:
    def compare(typing: Any, vector: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            fcmp = builder.fcmp_unordered if nan else builder.fcmp_ordered
            lanes = fcmp(symbol, *_operands(context, builder, signature, args))
            return builder.zext(builder.bitcast(lanes, ir.IntType(vector.length)), WORD)

        return types.int64(vector, other), emit

    return primitive(compare)


at_least = _comparison(">=", nan=False)
"""A word whose bit i says that lane i of the first argument is at least the second."""
differs = _comparison("!=", nan=True)


@primitive
def where(typing: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """Lane i of `chosen` where bit i is set, else of `other`. Either may be a number."""
    vector = next((kind for kind in (chosen, other) if isinstance(kind, Vector)), GROUP)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.trunc(args[0], ir.IntType(vector.length))
        mask = builder.bitcast(low, ir.VectorType(ir.IntType(1), vector.length))
        sides = (_spread(context, builder, args[side], signature.args[side], vector) for side in (1, 2))
        return builder.select(mask, *sides)

    return vector(types.int64, chosen, other), emit


@primitive
def load_bits(typing: Any, pointer: Any, offset: Any, like: Any) -> Any:
    """A bit for each lane of `like`, from the byte at `offset` on."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        source = address(builder, args[0], args[1], ir.IntType(like.length))
        return builder.zext(builder.load(source, align=1), WORD)

    return types.int64(pointer, types.intp, like), emit


@primitive
def store_bits(typing: Any, pointer: Any, offset: Any, bits: Any, like: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        write(builder, builder.trunc(args[2], ir.IntType(like.length)), args[0], args[1], align=1)

    return types.void(pointer, types.intp, types.int64, like), emit


@primitive
def magnitude(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: _call_llvm(builder, "fabs", list(args))


@primitive
def _shift_into_exponent(typing: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        ints = ir.VectorType(INT, vector.length)
        shifted = builder.shl(builder.bitcast(args[0], ints), ints([23] * vector.length))
        return builder.bitcast(shifted, vector.llvm)

    return vector(vector), emit


@inline
def exp2(power: Any) -> Any:
    """2 to a power from −126 to 0, within 2e-7 of its value."""
    # Adding 1.5·2²³ + 127 rounds to a whole number and leaves that number's float exponent in the low bits.
    rounded = power + 12583039.0
    rest = power - (rounded - 12583039.0)
    series = fma(rest, 1.5403530e-4, 1.3333558e-3)
    series = fma(fma(fma(series, rest, 9.6181291e-3), rest, 5.5504109e-2), rest, 0.24022651)
    return fma(fma(series, rest, 0.69314718), rest, 1.0) * _shift_into_exponent(rounded)
