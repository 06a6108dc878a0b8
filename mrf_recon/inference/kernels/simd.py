"""A vector of 16 float32 values for numba, which LLVM maps onto the machine's own registers.

Auto-vectorisation keeps a running minimum in memory. With this type it stays in a register.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike

LANES = 16
_Values = Sequence[ir.Value]
_Typed = tuple[Signature, Callable[..., ir.Value]]  # and the function that emits the code
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class VectorType(types.Type):
    """The numba type of a vector."""

    def __init__(self) -> None:
        super().__init__(name="float32x16")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = VectorType()


def _pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
) -> ir.Value:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[1]])


def _load(typing: object, array: types.Type, at: types.Type) -> _Typed:
    """The 16 values from flat index `at` of a contiguous array."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        pointer = _pointer(context, builder, signature, args)
        return builder.load(builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)

    return _vector(array, types.intp), emit


def _spread(typing: object, array: types.Type, at: types.Type) -> _Typed:
    """The value at flat index `at`, in every lane."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        value = builder.load(_pointer(context, builder, signature, args))
        first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _vector(array, types.intp), emit


def _store(typing: object, array: types.Type, at: types.Type, value: types.Type) -> _Typed:
    """Write a vector at flat index `at`."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> None:
        pointer = _pointer(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)

    return types.void(array, types.intp, _vector), emit


def _lanewise(operation: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> Any:
    def typed(typing: object, left: types.Type, right: types.Type) -> _Typed:
        return _vector(_vector, _vector), lambda _, builder, __, args: operation(builder, *args)

    return intrinsic(typed)


def _trailing_zeros(typing: object, word: types.Type) -> _Typed:
    """The position of the lowest set bit of a 64-bit word."""
    return types.int64(types.uint64), lambda _, builder, __, args: builder.cttz(
        args[0], ir.IntType(1)(0)
    )


trailing_zeros: Any = intrinsic(_trailing_zeros)
load: Any = intrinsic(_load)
spread: Any = intrinsic(_spread)
store: Any = intrinsic(_store)
add = _lanewise(lambda builder, x, y: builder.fadd(x, y, flags=["contract"]))
multiply = _lanewise(lambda builder, x, y: builder.fmul(x, y, flags=["contract"]))
minimum = _lanewise(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
