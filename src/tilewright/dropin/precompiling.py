"""Fill the cache of compiled code, so that no later process has to wait for the compiler."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tilewright import settings
from tilewright.backends.cpu import contexts, engine, loops, preloading, tuning
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64, FORMATS, Format
from tilewright.backends.cpu.linalg import loops as solvers
from tilewright.backends.cpu.linalg.calls import GUFUNCS
from tilewright.backends.cpu.planning.summary import dense_outline, plan_only
from tilewright.backends.cpu.stencils import replay
from tilewright.backends.cpu.stencils.driver import take_steps
from tilewright.backends.cpu.tensors import chains
from tilewright.backends.cpu.tensors.copying import COPY
from tilewright.backends.cpu.tensors.interleaved import INTERLEAVED
from tilewright.dropin import accelerate, ufuncs
from tilewright.jit import cache
from tilewright.machine.processor import Processor

_SHAPES = 1500  # of each format; more of them find few further kernels


def precompile(processor: Processor, dtypes: Sequence[str], done: Callable[[str], object]) -> None:
    """For products and solves of these dtypes, or of all. No kernel is run, so the processor need not be this one."""
    formats = {format.name: format for format in FORMATS}
    dtypes = [name.replace("uint", "int") for name in dtypes]  # Signed and unsigned integers share their kernels.
    if unknown := [name for name in dtypes if name not in formats]:
        raise ValueError(f"there are no kernels for {unknown[0]}; the dtypes are {', '.join(formats)}")
    cache.require_writable()
    _compile_entry_points()
    for name in dtypes or formats:
        preloading.load_for_any_thread(formats[name], processor, settings.current().isa)
        _plan_common_shapes(formats[name], processor)
        for family in (COPY, INTERLEAVED):
            family.load(formats[name].exact, processor.instruction_set(settings.current().isa))
        if formats[name] in (FLOAT32, FLOAT64):
            _compile_solvers(formats[name], processor)
            _plan_whole_numbers(formats[name], processor)
            if settings.current().arithmetic == "fast":
                _plan_strassen(formats[name], processor)
        done(name)


def _compile_entry_points() -> None:
    """The code between Python and the kernels, which is the same for every CPU."""
    for name in (*ufuncs.NAMES, "gemm"):
        loops.loops(name)
    take_steps.address()
    replay.entry()
    chains.entry()
    with settings.config(device="cpu"), accelerate():
        np.dot(0, 0), np.tensordot(0, 0, 0), np.einsum("", 0)
        for function in (np.linalg.inv, np.linalg.det, np.linalg.slogdet, np.linalg.cholesky, np.linalg.qr):
            function(np.eye(2))
        for right_side in (np.ones(2), np.eye(2)):
            np.linalg.solve(np.eye(2), right_side)


def _compile_solvers(format: Format, processor: Processor) -> None:
    isa = processor.instruction_set(settings.current().isa)
    methods = solvers.BLOCKED, solvers.ANY_SMALL_SHAPE, *solvers.UNROLLED_SIDES
    for number, method in itertools.product(range(len(solvers.KERNELS)), methods):
        solvers.KERNEL.load(format, isa, number, method)
    for name in GUFUNCS:
        solvers.gufunc_for(name, np.dtype(format.name).char)


def _plan_common_shapes(format: Format, processor: Processor) -> None:
    """Planning a product compiles the kernels for its first calls."""
    random, chosen = np.random.default_rng(0), settings.current()
    context = contexts.for_python(chosen, processor)
    for _ in range(_SHAPES):
        m, k, n = (int(2 ** random.uniform(0, random.choice([4, 8, 12]))) for _ in "mkn")
        count = int(random.choice([1, 1000])) if m * k * n < 10**5 else 1
        orders = "".join(random.choice(["C", "C", "F"], 2)) + "C"
        plan_only(context, format, dense_outline(format, count, m, k, n, orders))


def _plan_strassen(format: Format, processor: Processor) -> None:
    isa, context = processor.instruction_set(settings.current().isa), contexts.for_python(settings.current(), processor)
    engine.CHECK_FOR_STRASSEN.load(format, isa)
    for levels, orders in itertools.product((1, 2, 3), ("CCC", "FFC")):
        outline = dense_outline(format, 1, 4096, 4096, 4096, orders)
        outline.strassen_levels = levels
        plan_only(context, format, outline)


def _plan_whole_numbers(format: Format, processor: Processor) -> None:
    """Every kind of edge, with the operands in both orders."""
    isa, context = processor.instruction_set(settings.current().isa), contexts.for_python(settings.current(), processor)
    if (least := tuning.record(processor, isa).whole_side) == tuning.NEVER:
        return
    engine.CHECK_FOR_WHOLE_NUMBERS.load(format, isa)
    for m, n, orders in itertools.product(range(least, least + 8), range(least, least + 32, 8), ("CCC", "FFC")):
        for depth in (least, 10_000):
            outline = dense_outline(format, 1, m, depth, n, orders)
            outline.has_whole_numbers, outline.needs_float64_sums = True, format is FLOAT32 and depth > least
            plan_only(context, format, outline)
