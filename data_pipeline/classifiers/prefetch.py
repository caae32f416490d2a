"""A hint to the processor, for compiled loops that know which memory they will want next."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _typed(_: Any, array: Any, offset: Any) -> tuple:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        start = builder.bitcast(context.make_array(array)(context, builder, arguments[0]).data, pointer)
        form = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        # To read it, into every level of the cache, as data.
        operands = [builder.gep(start, [arguments[1]]), number(0), number(3), number(1)]
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [pointer], form), operands)

    return types.void(array, types.int64), emit


prefetch: Any = intrinsic(_typed)
"""`prefetch(array, offset)` starts to bring the byte at that offset into the cache. Any offset is safe."""
