"""Mathematical functions of vectors, by their C names.

glibc's vector library serves where it has the function, within 4 units in the last place. Elsewhere the scalar
function is called on each lane. Either way a lane's result does not depend on the other lanes.
"""

import platform
from collections.abc import Sequence

from llvmlite import ir

from tilewright.jit.routines import call
from tilewright.jit.symbols import resolve
from tilewright.jit.values import FLOAT32, INT, Value, builder, external, intrinsic
from tilewright.jit.vectors import Vectors, shuffle

_INSTRUCTIONS = ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
# The letter of the vector function ABI, by architecture and vector size.
_ABI = {("x86_64", 16): "b", ("x86_64", 32): "d", ("x86_64", 64): "e", ("aarch64", 16): "n"}


def lanes_of(values: Value) -> list[Value]:
    return [Value(builder().extract_element(values.ir, INT(lane))) for lane in range(values.type.count)]


def exact(name: str, *operands: Value) -> Value:
    """One of `_INSTRUCTIONS`, for vectors of any length."""
    return intrinsic(name, operands[0].type, [operands[0].type], *operands)


def mathematical(name: str, operands: Sequence[Value], vector_bytes: int) -> Value:
    """`name` of vectors that fill one register of `vector_bytes`, or two."""
    kind = operands[0].type
    if name in _INSTRUCTIONS:
        return exact(name, *operands)
    size, name = (4, name + "f") if kind.element == FLOAT32 else (8, name)
    lanes, abi = vector_bytes // size, _ABI.get((platform.machine(), vector_bytes))
    if resolve(symbol := f"libmvec.so.1:_ZGV{abi}N{lanes}{'v' * len(operands)}_{name}"):
        function, register = external(symbol), ir.VectorType(kind.element, lanes)
        parts = ([shuffle(x, range(first, first + lanes)) for x in operands] for first in range(0, kind.count, lanes))
        low, *high = (call(function, *part, returns=register) for part in parts)
        return shuffle(low, range(kind.count), *high)
    function = external(f"libm.so.6:{name}" if resolve(f"libm.so.6:{name}") else name)
    each = zip(*map(lanes_of, operands), strict=True)
    return Vectors(size, kind.count).of([call(function, *lane, returns=kind.element) for lane in each])
