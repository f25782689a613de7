"""Fixed-length vectors for Numba kernels, as LLVM's portable vector types.

LLVM maps a vector onto the registers of the host: 64 floats are 4 registers with AVX-512, 8 with AVX2 and 16 with NEON.
A vector therefore stays in registers across an outer loop, which the auto-vectoriser cannot arrange.

Operators work lane by lane, and broadcast a scalar on the right. A comparison gives int32 lanes of -1 (true) or 0.
An index counts elements from the start of a C-contiguous array, and is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_intrinsic: Any = intrinsic(prefer_literal=True)  # Any, as callers do not pass the typing context
_INT32 = ir.IntType(32)
_COMPARISONS = {operator.gt: ">", operator.ge: ">=", operator.eq: "=="}
_INSTRUCTIONS = {  # for float lanes, and for integer lanes
    operator.add: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.and_: ("", "and_"),
    operator.rshift: ("", "ashr"),
}


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane_type, vector.lane_count))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of an element, from a call whose first two arguments are an array and an index."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _select_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


@_intrinsic
def load_vector(_: Any, array: Any, index: Any, lane_count: Any) -> tuple:
    """`array.flat[index : index + lane_count]`, for a constant `lane_count`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        pointer = builder.bitcast(_get_pointer(context, builder, signature, arguments), vector.as_pointer())
        return builder.load(pointer, align=1)

    return VectorType(array.dtype, lane_count.literal_value)(array, types.intp, lane_count), generate


@_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> tuple:
    """Write `vector` to `array.flat[index:]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_get_pointer(context, builder, signature, arguments), arguments[2].type.as_pointer())
        builder.store(arguments[2], pointer, align=1)

    return types.none(array, types.intp, VectorType(array.dtype, vector.lane_count)), generate


@_intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> tuple:
    """Start loading the cache line of `array.flat[index]`. An index beyond the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_get_pointer(context, builder, signature, arguments), cgutils.voidptr_t)
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])  # for reading, into L2, as data

    return types.none(array, types.intp), generate


@_intrinsic
def tile_vector(_: Any, vector: Any, copy_count: Any) -> tuple:
    """`np.tile(vector, copy_count)`, for a constant `copy_count`."""
    lanes = list(range(vector.lane_count)) * copy_count.literal_value

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _select_lanes(builder, arguments[0], lanes)

    return VectorType(vector.dtype, len(lanes))(vector, copy_count), generate


@_intrinsic
def pack_mask(_: Any, mask: Any) -> tuple:
    """An integer whose bit i is lane i of a comparison's result."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        bits = builder.icmp_signed("<", arguments[0], arguments[0].type(None))
        return builder.zext(builder.bitcast(bits, ir.IntType(mask.lane_count)), ir.IntType(64))

    return types.int64(mask), generate


def _register_operator(operation: Callable) -> None:
    def infer_type(left: Any, right: Any) -> VectorType | None:
        if isinstance(left, VectorType) and (right == left or isinstance(right, types.Number)):
            return VectorType(types.int32, left.lane_count) if operation in _COMPARISONS else left
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (left, right), (vector, right_type) = arguments, signature.args
        if right_type != vector:
            scalar = context.cast(builder, right, right_type, vector.dtype)
            right = builder.insert_element(left.type(None), scalar, _INT32(0))
            right = _select_lanes(builder, right, [0] * vector.lane_count)
        is_integer = isinstance(vector.dtype, types.Integer)
        if operation not in _COMPARISONS:
            flags = () if is_integer else ("contract",)  # allows fused multiply-adds
            return getattr(builder, _INSTRUCTIONS[operation][is_integer])(left, right, flags=flags)
        compare = builder.icmp_signed if is_integer else builder.fcmp_ordered
        return builder.sext(compare(_COMPARISONS[operation], left, right), ir.VectorType(_INT32, vector.lane_count))

    type_callable(operation)(lambda _: infer_type)
    for right_class in VectorType, types.Number:
        lower_builtin(operation, VectorType, right_class)(generate)


for _operation in _COMPARISONS | _INSTRUCTIONS:
    _register_operator(_operation)
