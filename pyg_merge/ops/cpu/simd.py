"""Vector types for Numba kernels.

LLVM does not keep a block of sums in registers from plain loops, and BLAS rounds a row by its
position, which breaks ties between equal nodes. These vectors do neither. LLVM maps them to
whatever registers the processor has.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Two registers a vector on x86, so that a block of four vectors fills the arithmetic units.
# It follows Numba's target, not the host, because the target is what keys Numba's cache.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16
HALF = LANES // 2

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_HALF = ir.VectorType(ir.FloatType(), HALF)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_ALIGN = ir.IntType(32)(4)


class VectorType(types.Type):
    def __init__(self, name: str, lowered: Any) -> None:
        super().__init__(f"pyg_merge_{name}")
        self.lowered = lowered


Vector, Wide = VectorType("float32", _FLOATS), VectorType("float64", _DOUBLES)
Half = VectorType("half", _HALF)
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.lowered))


def padded(count: int) -> int:
    """The smallest whole number of vectors' lanes that holds `count`."""
    return -(-count // LANES) * LANES


def _address(context: Any, builder: Any, signature: Any, args: Any, to: Any = _FLOATS) -> Any:
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, args[0])
    item = cgutils.get_item_pointer(context, builder, kind, matrix, args[1:3])
    return builder.bitcast(item, to.as_pointer())


def _call(builder: Any, name: str, *args: Any) -> Any:
    vector = args[0].type
    kind = ir.FunctionType(vector, [vector] * len(args))
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _shuffle(builder: Any, vector: Any, lanes: Sequence[int], other: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector if other is None else other, mask)


def _add_twos(builder: Any, a: Any, b: Any, count: int) -> Any:
    """Add up neighbours among the first `count` lanes of a and then b."""
    return builder.fadd(*(_shuffle(builder, a, range(k, count, 2), b) for k in (0, 1)))


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    return _shuffle(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * LANES)


def _in_row(context: Any, builder: Any, signature: Any, args: Any) -> Iterator[tuple[Any, Any]]:
    """Two branches, with an address and a mask: None for a whole vector, and then a row's end.

    Masked access is slower, and a load has to wait for a masked store.
    """
    shape = context.make_array(signature.args[0])(context, builder, args[0]).shape
    left = builder.trunc(builder.sub(builder.extract_value(shape, 1), args[2]), ir.IntType(32))
    address = _address(context, builder, signature, args)
    with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES))) as (whole, part):
        with whole:
            yield address, None
        with part:
            lanes = _INTEGERS(list(range(LANES)))
            yield address, builder.icmp_signed("<", lanes, _splat(builder, left))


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
    """Put a vector or a half at matrix[row, column]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args, args[3].type), align=4)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic
def load_some(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`load`, with zeros past the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slot = cgutils.alloca_once(builder, _FLOATS)
        for address, mask in _in_row(context, builder, signature, args):
            if mask is None:
                vector = builder.load(address, align=4)
            else:
                vector = _masked(builder, "load", _FLOATS, address, _ALIGN, mask, _FLOATS(None))
            builder.store(vector, slot)
        return builder.load(slot)

    return Vector(matrix, types.intp, types.intp), emit


@intrinsic
def store_some(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """`store`, up to the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for address, mask in _in_row(context, builder, signature, args):
            if mask is None:
                builder.store(args[3], address, align=4)
            else:
                _masked(builder, "store", ir.VoidType(), args[3], address, _ALIGN, mask)

    return types.void(matrix, types.intp, types.intp, Vector), emit


@intrinsic
def transpose_square(typing: Any, matrix: Any, row: Any, column: Any, out: Any) -> Any:
    """Copy the HALF×HALF 32-bit values from matrix[row, column] to their mirrored places."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def places(which: int, row: Any, column: Any) -> Iterator[Any]:
            kind, line = signature.args[which], ir.VectorType(ir.FloatType(), HALF)
            array = context.make_array(kind)(context, builder, args[which])
            for k in range(HALF):
                index = builder.add(row, row.type(k)), column
                item = cgutils.get_item_pointer(context, builder, kind, array, index)
                yield builder.bitcast(item, line.as_pointer())

        lines, half = [builder.load(p, align=4) for p in places(0, *args[1:3])], HALF // 2
        zipped = [ir.IntType(32)(k // 2 + k % 2 * HALF) for k in range(2 * HALF)]
        masks = zipped[:HALF], zipped[HALF:]
        for _ in range(half.bit_length()):  # log₂ HALF perfect shuffles make a transpose
            lines = [
                builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), HALF)(mask))
                for a, b in zip(lines[:half], lines[half:], strict=True)
                for mask in masks
            ]
        for line, place in zip(lines, places(3, args[2], args[1]), strict=True):
            builder.store(line, place, align=4)

    return types.void(matrix, types.intp, types.intp, out), emit


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any) -> Any:
    """Start to fetch the first 128 bytes of a row. One outside the matrix does no harm."""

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
        wide = builder.fpext(args[0], _DOUBLES)
        return _call(builder, "fmuladd", wide, _splat(builder, args[1]), args[2])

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
def splat_two(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + 2], in every two lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        two = builder.load(_address(context, builder, signature, args, ir.DoubleType()), align=4)
        return builder.bitcast(_shuffle(builder, _splat(builder, two), range(HALF)), _FLOATS)

    return Vector(matrix, types.intp, types.intp), emit


@intrinsic
def add_twos(typing: Any, vector: Any) -> Any:
    """The sum of every two lanes."""
    return Half(vector), lambda _, builder, __, args: _add_twos(builder, args[0], None, LANES)


@intrinsic
def add_halves(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*(_shuffle(builder, args[0], range(k, k + HALF)) for k in (0, HALF)))

    return Half(vector), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c"""
    return a(a, b, c), lambda _, builder, __, args: _call(builder, "fmuladd", *args)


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
def store_totals(typing: Any, matrix: Any, row: Any, column: Any, vectors: Any) -> Any:
    """Store the sum of the lanes of each of four halves, from matrix[row, column] on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b, c, d = cgutils.unpack_tuple(builder, args[3])
        sums = _add_twos(builder, a, b, LANES), _add_twos(builder, c, d, LANES)
        out = _add_twos(builder, *sums, LANES)
        while out.type.count > 4:
            out = _add_twos(builder, out, None, out.type.count)
        builder.store(out, _address(context, builder, signature, args, out.type), align=4)

    return types.void(matrix, types.intp, types.intp, vectors), emit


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
        return lambda a, b: a if a == b and isinstance(a, VectorType) else None

    @lower_builtin(symbol, VectorType, VectorType)
    def _emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
