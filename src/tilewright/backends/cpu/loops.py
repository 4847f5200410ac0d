"""Inner loops in the form that NumPy's gufuncs call, and our own gufuncs made from them."""

import functools

import numpy as np

from tilewright.backends.cpu.dispatch import multiply
from tilewright.backends.cpu.formats import FORMATS, format_of
from tilewright.backends.cpu.planning.programs import Key
from tilewright.backends.cpu.records import Job
from tilewright.jit import FLOAT64, INDEX, Pointer, Routine, Value, constant, float_type, gufunc, routine, when

_REAL = "?bBhHiIlLqQefd"  # long double and object stay with NumPy

# The core axes of each operand. Every one of these is a matrix product in which the missing axes have length 1.
_AXES = {
    "matmul": ("mk", "kn", "mn"),
    "gemm": ("mk", "kn", "", "", "mn"),
    "matvec": ("mk", "k", "m"),
    "vecmat": ("k", "kn", "n"),
    "vecdot": ("k", "k", ""),
}


def read_call(name: str, operands: Pointer, dimensions: Pointer, steps: Pointer, format: Value) -> tuple[Key, Job]:
    """NumPy lists the axes in order of appearance, and the steps of the stack before those of the cores."""
    operands, dimensions, steps = (table.to(INDEX) for table in (operands, dimensions, steps))
    axes = _AXES[name]
    lengths = {axis: dimensions[1 + index] for index, axis in enumerate(dict.fromkeys("".join(axes)))}
    key, job = Key.local(format=format), Job.local(alpha=1, beta=0, verdicts=Pointer.at(0))
    key.shape.update(count=dimensions[0], **{axis: lengths.get(axis, 1) for axis in "mkn"})
    for operand, index, (row, column) in (("a", 0, "mk"), ("b", 1, "kn"), ("c", len(axes) - 1, "mn")):
        first = len(axes) + len("".join(axes[:index]))
        along = {axis: steps[first + position] for position, axis in enumerate(axes[index])}
        stack = getattr(key.shape, operand)
        stack.update(offset=0, step=steps[index], row_step=along.get(row, 0), column_step=along.get(column, 0))
        job.update(**{operand: Pointer.at(operands[index])})
    return key, job


@routine
def _loop(name: str, operands: Pointer, dimensions: Pointer, steps: Pointer, format: Value, size: Value) -> None:
    key, job = read_call(name, operands, dimensions, steps, format)
    operands = operands.to(INDEX)
    for bytes_ in (4, 8) if name == "gemm" else ():
        with when(size == bytes_):
            job.alpha, job.beta = (Pointer.at(operands[i]).to(float_type(bytes_))[0].convert(FLOAT64) for i in (2, 3))
    multiply(key, job, size)


@routine
def _typed_loop(name: str, format: int, operands: Pointer, dimensions: Pointer, steps: Pointer) -> None:
    _loop(name, operands, dimensions, steps, constant(format), constant(FORMATS[format].size))


def loops(name: str, typed_loop: Routine[..., None] = _typed_loop) -> dict[str, int]:
    """The addresses of our loops for one of the names in `_AXES`, by the character of their dtype."""
    served = {"gemm": "fd", "vecmat": _REAL, "vecdot": _REAL}.get(name, _REAL + "FD")  # those two conjugate
    return {character: typed_loop.address(name, FORMATS.index(format_of(character))) for character in served}


@functools.cache
def matmul_gufunc(typed_loop: Routine[..., None] = _typed_loop) -> np.ufunc:
    """`np.matmul` with our loops in place of NumPy's, where we have one."""
    cores = ["(n?,k)", "(k,m?)", "(n?,m?)"]
    every_loop = gufunc.numpy_loops() | loops("matmul", typed_loop)
    return gufunc.product_gufunc("matmul", cores, every_loop, reads_output=False)


@functools.cache
def gemm_gufunc(reads_c: bool) -> np.ufunc:
    """`gemm(a, b, alpha, beta, out=c)` for float32 and float64. alpha and beta must be single numbers."""
    cores = ["(n?,k)", "(k,m?)", "()", "()", "(n?,m?)"]
    return gufunc.product_gufunc("gemm", cores, loops("gemm"), reads_output=reads_c)
