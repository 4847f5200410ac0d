"""Inner loops in the form that NumPy's gufuncs call, which hand each stack to the engine, and gufuncs made of them."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from tilewright.backends.cpu import contexts
from tilewright.backends.cpu.engine import gemm
from tilewright.backends.cpu.formats import FORMATS, format_of
from tilewright.backends.cpu.records import WHOLE, Context, Problem
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Routine,
    Value,
    Variable,
    float_type,
    gufunc,
    quickly_compiled,
    return_,
    routine,
    when,
)
from tilewright.jit.interpreter import gil_released, holding_gil
from tilewright.jit.outcome import CANCELLED, OK
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import c_call

_SERVED = "?bBhHiIlLqQefdFD"  # Long double and object stay with NumPy.
_BRIEF_WORK = 200_000  # multiply-adds that end sooner than handing over the GIL would

# The core axes of each operand. Every one of these is a matrix product in which the missing axes have length 1.
_AXES = {
    "matmul": ("mk", "kn", "mn"),
    "gemm": ("mk", "kn", "", "", "mn"),
    "matvec": ("mk", "k", "m"),
    "vecmat": ("k", "kn", "n"),
    "vecdot": ("k", "k", ""),
}
_FAILED_THREAD = shared_memory("failed_thread", ctypes.c_int64())  # one whose last call left an exception pending


def read_call(name: str, operands: Pointer, dimensions: Pointer, steps: Pointer, format: Value) -> Problem:
    axes = _AXES[name]
    found = gufunc.read_operands(axes, operands, dimensions, steps)
    cores = [dict(zip(names, core, strict=True)) for names, (_, _, core) in zip(axes, found, strict=True)]
    lengths = {axis: length for core in cores for axis, (length, _) in core.items()}
    problem = Problem.local(format=format, triangle=WHOLE, conjugates_a=name in ("vecmat", "vecdot"), conjugates_b=0)
    problem.shape.update(count=dimensions.to(INDEX)[0], **{axis: lengths.get(axis, 1) for axis in "mkn"})
    problem.operands.update(alpha=1, beta=0, alpha_imaginary=0, beta_imaginary=0)
    for operand, index, (row, column) in (("a", 0, "mk"), ("b", 1, "kn"), ("c", len(axes) - 1, "mn")):
        (data, step, _), along = found[index], {axis: step for axis, (_, step) in cores[index].items()}
        stack = getattr(problem.shape, operand)
        stack.update(step=step, row_step=along.get(row, 0), column_step=along.get(column, 0))
        problem.operands.update(**{operand: data})
    for each in map(format_of, "fdFD" if name == "gemm" else ""):
        with when(format == FORMATS.index(each)):
            for factor, index in (("alpha", 2), ("beta", 3)):
                parts = found[index][0].to(float_type(each.part_size))
                for part, suffix in zip(range(each.parts), ("", "_imaginary"), strict=False):
                    problem.operands.update(**{factor + suffix: parts[part].convert(FLOAT64)})
    return problem


def multiply(problem: Problem, **hooks: Pointer) -> None:
    """`hooks` replace fields of the context."""
    shape = problem.shape
    is_long = (shape.count * shape.m * shape.n).convert(FLOAT64) * (shape.k + 1) > _BRIEF_WORK
    run_for_python(lambda usual: gemm(usual.private().update(**hooks) if hooks else usual, problem), is_long)


def run_for_python(work: Callable[[Context], Value], is_long: Value) -> None:
    """Do a loop's work under this thread's settings, and turn a status other than OK into a Python exception."""
    failed_thread = _FAILED_THREAD.pointer.to(INDEX)
    # NumPy goes on calling the loop for the rest of a stack after an exception.
    with when(failed_thread[0] != 0), when(failed_thread[0] == c_call("pthread_self", returns=INDEX)):
        with holding_gil():
            is_pending = c_call("PyErr_Occurred", returns=INDEX) != 0
        with when(is_pending):
            return_()
        failed_thread[0] = 0

    status = Variable(CANCELLED)
    with when((context := contexts.current()) != -1), gil_released(is_long):
        status.set(work(Context(Pointer.at(context))))
    with when(status != OK):
        failed_thread[0] = c_call("pthread_self", returns=INDEX)
        c_call("feclearexcept", -1)  # NumPy must not warn about them over our exception.
        # An exception is lost if a compile raises it on one of the pool's threads, where only memory can be the cause.
        with holding_gil(), when(c_call("PyErr_Occurred", returns=INDEX) == 0):
            c_call("PyErr_NoMemory")


@routine
def _loop(name: str, operands: Pointer, dimensions: Pointer, steps: Pointer, format: Value) -> None:
    multiply(read_call(name, operands, dimensions, steps, format))


@quickly_compiled  # It only passes the call on, which is as quick either way.
def _typed_loop(
    loop: Routine[..., None], name: str, format: int, operands: Pointer, dimensions: Pointer, steps: Pointer
) -> None:
    loop(name, operands, dimensions, steps, format)


@functools.cache
def loops(name: str, loop: Routine[..., None] = _loop, served: str = _SERVED) -> dict[str, int]:
    """The addresses of our loops for one gufunc, by the character of their dtype."""
    served = "fdFD" if name == "gemm" else served
    variants = {character: (loop, name, FORMATS.index(format_of(character))) for character in served}
    _typed_loop.load(list(variants.values()))
    return {character: _typed_loop.address(*variant) for character, variant in variants.items()}


@functools.cache
def matmul_gufunc(loop: Routine[..., None] = _loop) -> np.ufunc:
    """`np.matmul` with our loops in place of NumPy's, where we have one."""
    cores = ["(n?,k)", "(k,m?)", "(n?,m?)"]
    return gufunc.product_gufunc("matmul", cores, gufunc.numpy_loops() | loops("matmul", loop), reads_output=False)


@functools.cache
def gemm_gufunc(reads_c: bool) -> np.ufunc:
    """`gemm(a, b, alpha, beta, out=c)` for single and double precision. alpha and beta must be single numbers."""
    cores = ["(n?,k)", "(k,m?)", "()", "()", "(n?,m?)"]
    return gufunc.product_gufunc("gemm", cores, loops("gemm"), reads_output=reads_c)
