"""Reading and writing the entries of a uint32 vector that other threads are changing."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = context.make_array(signature.args[0])(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], vector, args[1:2])


@intrinsic
def read(typing: Any, vector: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, args), "monotonic", 4)

    return types.uint32(vector, types.intp), emit


@intrinsic
def write(typing: Any, vector: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], _address(context, builder, signature, args), "monotonic", 4)

    return types.void(vector, types.intp, types.uint32), emit


@intrinsic
def replace(typing: Any, vector: Any, index: Any, old: Any, new: Any) -> Any:
    """Write `new` if the entry is `old`, and tell whether it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(address, *args[2:], "monotonic"), 1)

    return types.boolean(vector, types.intp, types.uint32, types.uint32), emit
