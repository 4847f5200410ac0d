"""Inner loops in the form that NumPy's gufuncs call, and our own gufuncs made from them."""

import functools

import numpy as np

from tilewright.cpu.dispatch import Key, multiply
from tilewright.cpu.records import Job
from tilewright.jit import FLOAT64, INDEX, Pointer, float_type, gufunc, routine

# The core axes of each operand. Every one of these is a matrix product in which the missing axes have length 1.
_AXES = {
    "matmul": ("mk", "kn", "mn"),
    "gemm": ("mk", "kn", "", "", "mn"),
    "matvec": ("mk", "k", "m"),
    "vecmat": ("k", "kn", "n"),
    "vecdot": ("k", "k", ""),
}


@routine
def _inner_loop(name: str, character: str, operands: Pointer, dimensions: Pointer, steps: Pointer) -> None:
    """NumPy lists the axes in order of appearance, and the steps of the stack before those of the cores."""
    operands, dimensions, steps = (table.to(INDEX) for table in (operands, dimensions, steps))
    axes, size = _AXES[name], np.dtype(character).itemsize
    lengths = {axis: dimensions[1 + index] for index, axis in enumerate(dict.fromkeys("".join(axes)))}
    key, job = Key.local(size=size), Job.local(alpha=1, beta=0)
    key.shape.update(count=dimensions[0], **{axis: lengths.get(axis, 1) for axis in "mkn"})
    for operand, index, (row, column) in (("a", 0, "mk"), ("b", 1, "kn"), ("c", len(axes) - 1, "mn")):
        first = len(axes) + len("".join(axes[:index]))
        along = {axis: steps[first + position] for position, axis in enumerate(axes[index])}
        stack = getattr(key.shape, operand)
        stack.update(offset=0, step=steps[index], row_step=along.get(row, 0), column_step=along.get(column, 0))
        job.update(**{operand: Pointer.at(operands[index])})
    if name == "gemm":
        job.alpha, job.beta = (Pointer.at(operands[index]).to(float_type(size))[0].convert(FLOAT64) for index in (2, 3))
    key.reads_c = (job.beta != 0).convert(INDEX)
    multiply(key, job)


def loops(name: str) -> dict[str, int]:
    """The addresses of our loops for "matmul", "matvec", "vecmat" or "vecdot", by the character of their dtype."""
    return {character: _inner_loop.address(name, character) for character in "fd"}


@functools.cache
def matmul_gufunc() -> np.ufunc:
    """`np.matmul` with our loops in place of NumPy's, where we have one."""
    cores = ["(n?,k)", "(k,m?)", "(n?,m?)"]
    return gufunc.product_gufunc("matmul", cores, gufunc.numpy_loops() | loops("matmul"), reads_output=False)


@functools.cache
def gemm_gufunc(reads_c: bool) -> np.ufunc:
    """`gemm(a, b, alpha, beta, out=c)` for float32 and float64. alpha and beta must be single numbers."""
    cores = ["(n?,k)", "(k,m?)", "()", "()", "(n?,m?)"]
    return gufunc.product_gufunc("gemm", cores, loops("gemm"), reads_output=reads_c)
