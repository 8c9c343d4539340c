"""numba intrinsics for processor instructions that no Python loop compiles to.

Each definition receives numba types and returns a signature and a code generator. Kernels call it
without the first parameter, which is numba's typing context.

numba's cache does not detect a change in this file, so delete the `__pycache__` directories after
editing it.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from numba.extending import intrinsic

from .jit import Kernel

type _CodeGenerator = Callable[
    [BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None
]
type _Implementation = tuple[Signature, _CodeGenerator]

# The stub of `intrinsic` does not express that callers omit the first argument.
_intrinsic: Callable[..., Kernel] = intrinsic


@_intrinsic
def prefetch_row(_: object, array: types.Array, row: types.Integer) -> _Implementation:
    """Ask the processor to load `array[row]` into its cache. `row` may be out of bounds."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        array_struct = context.make_array(signature.args[0])(context, builder, args[0])
        byte_offset = builder.mul(args[1], builder.extract_value(array_struct.strides, 0))
        address = cgutils.pointer_add(builder, array_struct.data, byte_offset, cgutils.voidptr_t)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        for_writing = cgutils.int32_t(1)
        max_locality = cgutils.int32_t(3)
        data_cache = cgutils.int32_t(1)
        builder.call(function, [address, for_writing, max_locality, data_cache])

    return types.void(array, types.int64), generate_code


@_intrinsic
def count_trailing_zeros(_: object, word: types.Integer) -> _Implementation:
    """Return the index of the lowest set bit of a uint64 `word`, which must not be 0."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), generate_code


def _get_vector_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    """Return a pointer to the 64 bytes of the array `args[0]` that start at index `args[1]`."""
    array_struct = context.make_array(signature.args[0])(context, builder, args[0])
    vector_type = ir.VectorType(ir.IntType(8), 64)
    return builder.bitcast(builder.gep(array_struct.data, [args[1]]), vector_type.as_pointer())


@_intrinsic
def load_bits(_: object, flags: types.Array, start: types.Integer) -> _Implementation:
    """Return a uint64 whose bit i is set if the byte `flags[start + i]` is nonzero."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        vector = builder.load(_get_vector_pointer(context, builder, signature, args), align=1)
        is_nonzero = builder.icmp_unsigned("!=", vector, vector.type(None))
        return builder.bitcast(is_nonzero, ir.IntType(64))

    return types.uint64(flags, types.intp), generate_code


@_intrinsic
def store_bits(
    _: object, flags: types.Array, start: types.Integer, word: types.Integer
) -> _Implementation:
    """Write bit i of the uint64 `word` to the byte `flags[start + i]`, for all 64 bits."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        bits = builder.bitcast(args[2], ir.VectorType(ir.IntType(1), 64))
        vector = builder.zext(bits, ir.VectorType(ir.IntType(8), 64))
        builder.store(vector, _get_vector_pointer(context, builder, signature, args), align=1)

    return types.void(flags, types.intp, types.uint64), generate_code
