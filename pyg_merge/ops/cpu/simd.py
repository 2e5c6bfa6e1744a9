"""Vector types for Numba kernels.

LLVM does not keep a block of sums in registers from plain loops, and BLAS rounds a row by its
position, which breaks ties between equal nodes. These vectors do neither. LLVM maps them to
whatever registers the processor has.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Two registers a vector on x86, so that a block of four vectors fills the arithmetic units.
# It follows Numba's target, not the host, because the target is what keys Numba's cache.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16
SQUARE = LANES // 2

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class VectorType(types.Type):
    pass


Vector, Wide = VectorType("pyg_merge_float32"), VectorType("pyg_merge_float64")
register_model(VectorType)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, _FLOATS if kind == Vector else _DOUBLES
    )
)


def padded(count: int) -> int:
    """The smallest whole number of vectors' lanes that holds `count`."""
    return -(-count // LANES) * LANES


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, args[0])
    item = cgutils.get_item_pointer(context, builder, kind, matrix, args[1:3])
    return builder.bitcast(item, _FLOATS.as_pointer())


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(args))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, args)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    return _shuffle(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * LANES)


def _within_row(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, ...]:
    """The address, alignment and mask for LLVM's masked loads and stores."""
    shape = context.make_array(signature.args[0])(context, builder, args[0]).shape
    left = builder.trunc(builder.sub(builder.extract_value(shape, 1), args[2]), ir.IntType(32))
    mask = builder.icmp_signed("<", _INTEGERS(list(range(LANES))), _splat(builder, left))
    return _address(context, builder, signature, args), ir.IntType(32)(4), mask


def _masked(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    name = f"llvm.masked.{name}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return Vector(matrix, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """matrix[row, column : column + LANES] = vector"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args), align=4)

    return types.void(matrix, types.intp, types.intp, Vector), emit


@intrinsic
def load_some(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`load`, with zeros past the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = _within_row(context, builder, signature, args)
        return _masked(builder, "load", _FLOATS, *place, _FLOATS(None))

    return Vector(matrix, types.intp, types.intp), emit


@intrinsic
def store_some(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """`store`, up to the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = _within_row(context, builder, signature, args)
        _masked(builder, "store", ir.VoidType(), args[3], *place)

    return types.void(matrix, types.intp, types.intp, Vector), emit


@intrinsic
def transpose_square(typing: Any, matrix: Any, row: Any, column: Any, out: Any) -> Any:
    """Copy the SQUARE×SQUARE 32-bit values from matrix[row, column] to their mirrored places."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def places(which: int, row: Any, column: Any) -> Iterator[Any]:
            kind, line = signature.args[which], ir.VectorType(ir.FloatType(), SQUARE)
            array = context.make_array(kind)(context, builder, args[which])
            for k in range(SQUARE):
                index = builder.add(row, row.type(k)), column
                item = cgutils.get_item_pointer(context, builder, kind, array, index)
                yield builder.bitcast(item, line.as_pointer())

        lines, half = [builder.load(p, align=4) for p in places(0, *args[1:3])], SQUARE // 2
        zipped = [ir.IntType(32)(k // 2 + k % 2 * SQUARE) for k in range(2 * SQUARE)]
        masks = zipped[:SQUARE], zipped[SQUARE:]
        for _ in range(half.bit_length()):  # log₂ SQUARE perfect shuffles make a transpose
            lines = [
                builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), SQUARE)(mask))
                for a, b in zip(lines[:half], lines[half:], strict=True)
                for mask in masks
            ]
        for line, place in zip(lines, places(3, args[2], args[1]), strict=True):
            builder.store(line, place, align=4)

    return types.void(matrix, types.intp, types.intp, out), emit


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any) -> Any:
    """Start to fetch the first 128 bytes of a row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for column in (0, 16):
            place = _address(context, builder, signature, (*args, args[1].type(column)))
            options = [ir.IntType(32)(k) for k in (0, 3, 1)]  # to read, into every cache, as data
            kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in (place, *options)])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            builder.call(function, [place, *options])

    return types.void(matrix, types.intp), emit


@intrinsic
def wide_zeros(typing: Any) -> Any:
    """A float64 vector of zeros."""
    return Wide(), lambda *_: _DOUBLES(None)


@intrinsic
def add_wide(typing: Any, vector: Any, factor: Any, sums: Any) -> Any:
    """vector·factor + sums, in float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        term = builder.fmul(builder.fpext(args[0], _DOUBLES), _splat(builder, args[1]))
        return builder.fadd(term, args[2])

    return Wide(Vector, types.float64, Wide), emit


@intrinsic
def narrow(typing: Any, sums: Any, factor: Any) -> Any:
    """sums·factor, rounded to float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptrunc(builder.fmul(args[0], _splat(builder, args[1])), _FLOATS)

    return Vector(Wide, types.float64), emit


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """The value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _splat(builder, args[0])

    return Vector(types.float32), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c"""
    return Vector(a, b, c), lambda _, builder, __, args: _call(builder, "fmuladd", *args)


@intrinsic
def if_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, and `otherwise` in the rest, NaN lanes included."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return Vector(a, b, then, otherwise), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest, lanes = args[0], list(range(LANES))
        while half := len(lanes) // 2:
            low, high = (_shuffle(builder, rest, part) for part in (lanes[:half], lanes[half:]))
            rest, lanes = builder.fadd(low, high), lanes[:half]
        return builder.extract_element(rest, ir.IntType(32)(0))

    return types.float32(vector), emit


@intrinsic
def sigmoid(typing: Any, vector: Any) -> Any:
    """1 / (1 + exp(-x)), with exp(y) = 2ⁿ·exp(r) for |r| ≤ ln(2)/2 and a Taylor series for r."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def constant(value: float) -> Any:
            return _FLOATS([value] * LANES)

        y = builder.fneg(args[0])
        for side, limit in ((">", constant(87.0)), ("<", constant(-87.0))):
            y = builder.select(builder.fcmp_ordered(side, y, limit), limit, y)
        # Adding 1.5·2²³ rounds to an integer, and leaves it in the low bits; 127 is float32's bias.
        shift = constant(1.5 * 2**23 + 127)
        shifted = _call(builder, "fmuladd", y, constant(1.4426950408889634), shift)
        n = builder.fsub(shifted, shift)
        for part_of_ln2 in (0.693359375, -2.1219444005e-4):
            y = _call(builder, "fmuladd", n, constant(-part_of_ln2), y)
        series = constant(1 / 5040)
        for factorial in (720, 120, 24, 6, 2, 1, 1):
            series = _call(builder, "fmuladd", series, y, constant(1 / factorial))
        power = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([23] * LANES))
        one = constant(1.0)
        return builder.fdiv(
            one, _call(builder, "fmuladd", series, builder.bitcast(power, _FLOATS), one)
        )

    return Vector(vector), emit


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @type_callable(symbol)
    def _type(context: Any) -> Any:
        return lambda a, b: Vector if a == b == Vector else None

    @lower_builtin(symbol, Vector, Vector)
    def _emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
