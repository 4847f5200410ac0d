"""The loops that stand in for those of `numpy.linalg`'s gufuncs. Each leaves some calls to the one that it replaced."""

import ctypes

import numpy as np

from tilewright.backends.cpu.formats import FORMATS, format_of
from tilewright.backends.cpu.linalg.calls import GUFUNCS
from tilewright.backends.cpu.linalg.loops import KERNELS, read_call, serve, types
from tilewright.jit import INDEX, Pointer, call, constant, either, maximum, minimum, quickly_compiled
from tilewright.jit.interpreter import wants_originals
from tilewright.jit.symbols import shared_memory

SERVED = "dD"  # `numpy.linalg` calls no others
# In multiply-adds, with a fixed amount for each matrix. Less is not worth loading a kernel for.
_LEAST_WORK, _WORK_OF_A_MATRIX = 32_000, 1000

_serves_small_calls, _originals = ctypes.c_int64(), (ctypes.c_size_t * (len(GUFUNCS) * len(SERVED)))()
_SERVES_SMALL_CALLS = shared_memory("serves_small_solves", _serves_small_calls)
_ORIGINALS = shared_memory("numpy_solver_loops", _originals)


def serve_small_calls(on: bool) -> None:
    """For tests, most of which use matrices that would be left to NumPy."""
    _serves_small_calls.value = on


def stand_in(name: str, character: str, original: int) -> int:
    """The address of our loop for one dtype, given that of NumPy's."""
    _originals[_place(name, character)] = original
    return _loop.address(name, character)


def trial(name: str) -> tuple[list[np.ndarray], list[int], list[int]]:
    """Inputs for a call, and the lengths and the steps in bytes that our loops expect NumPy to pass for it."""
    _, _, inputs, outputs = GUFUNCS[name]
    lengths, cores = {"m": 5, "n": 3, "k": 3, "p": 3}, inputs + outputs
    shapes = [(2, *map(lengths.__getitem__, axes)) for axes in cores]
    arrays = list(map(np.zeros, shapes, types(name, "D")))
    arrays[0][:] = np.eye(shapes[0][1], shapes[0][2])
    steps = [*(x.strides[0] for x in arrays), *(step for x in arrays for step in x.strides[1:])]
    in_order = [2, *(lengths[axis] for axis in dict.fromkeys("".join(cores)))]
    return arrays[: len(inputs)], in_order, steps


def _place(name: str, character: str) -> int:
    return list(GUFUNCS).index(name) * len(SERVED) + SERVED.index(character)


@quickly_compiled
def _loop(name: str, character: str, operands: Pointer, dimensions: Pointer, steps: Pointer, data: Pointer) -> None:
    format = format_of(character)
    given = read_call(name, operands, dimensions, steps, format.size)
    a, result = given.a.first, given.c.first
    work = a.rows * maximum(a.columns, result.columns) * minimum(a.rows, a.columns) + _WORK_OF_A_MATRIX
    is_worth_it = (given.count * work >= _LEAST_WORK) | (_SERVES_SMALL_CALLS.pointer.atomic_load() != 0)
    # Only a caller of the private gufunc can give it an `out` that lies neither by rows nor by columns.
    is_plain = minimum(result.matrix.row_step, result.matrix.column_step) == format.size
    is_plain |= (result.rows <= 1) | (result.columns <= 1)
    with either(is_worth_it & is_plain & ~wants_originals()) as (ours, numpys):
        with ours:
            serve(given, constant(KERNELS.index(GUFUNCS[name].kernel)), constant(FORMATS.index(format)))
        with numpys:
            call(Pointer.at(_ORIGINALS.pointer.to(INDEX)[_place(name, character)]), operands, dimensions, steps, data)
