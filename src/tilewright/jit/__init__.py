"""Native code from Python: typed values, loops and records over llvmlite, a compile cache and a thread pool.

A function that uses these names does not compute anything when Python runs it; it writes the code that will.
Python's own loops and conditions therefore unroll and specialise, and `with` blocks are run-time control flow.
"""

from tilewright.jit.flow import either, loop, repeat, return_, spans, when
from tilewright.jit.records import Real, Record
from tilewright.jit.routines import Routine, call, quickly_compiled, routine
from tilewright.jit.values import (
    BYTE,
    FLOAT64,
    INDEX,
    Number,
    Pointer,
    Type,
    Value,
    Variable,
    assembly,
    constant,
    float_type,
    fused,
    maximum,
    minimum,
    pick,
    select,
    stack_array,
)
from tilewright.jit.vectors import Vectors, every_lane, fence, interleave, shuffle

__all__ = [
    "BYTE",
    "FLOAT64",
    "INDEX",
    "Number",
    "Pointer",
    "Real",
    "Record",
    "Routine",
    "Type",
    "Value",
    "Variable",
    "Vectors",
    "assembly",
    "call",
    "constant",
    "either",
    "every_lane",
    "fence",
    "float_type",
    "fused",
    "interleave",
    "loop",
    "maximum",
    "minimum",
    "pick",
    "quickly_compiled",
    "repeat",
    "return_",
    "routine",
    "select",
    "shuffle",
    "spans",
    "stack_array",
    "when",
]
