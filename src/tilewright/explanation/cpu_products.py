"""A product on the CPU, in words."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright import settings
from tilewright.backends.cpu import engine, tuning
from tilewright.backends.cpu.cost_model import Outline
from tilewright.backends.cpu.direct.stacks import StackKernel
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64, FORMATS, Format
from tilewright.backends.cpu.kernels import Variant
from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.packed.planner import UNPAIRED
from tilewright.backends.cpu.planning.summary import PlanSummary
from tilewright.backends.cpu.strassen.scheme import levels_that_pay
from tilewright.backends.cpu.tiles import Order, Tile, order_of
from tilewright.explanation import cpu
from tilewright.explanation.dry_run import Loop
from tilewright.explanation.report import Copy, Explanation, Guard
from tilewright.machine.processor import this_processor
from tilewright.measure.display import counted
from tilewright.measure.shapes import spell

_OBJECTIONS = {
    verdicts.HUGE: "infinities, NaNs or values near overflow",
    verdicts.EMPTY: "a line of zeros, or of values near them,",
    verdicts.TINY: "values near underflow, or far below their neighbours,",
    verdicts.UNEVEN: "many zeros or widely spread magnitudes",
    verdicts.WHOLE: "whole numbers or short mantissas, whose products must stay exact,",
}
_REASONS = {
    verdicts.NOISY: "zeros or spread magnitudes put the error bound out of reach",
    verdicts.REPEATING: "both operands repeat their values, so rounding errors would add up",
    verdicts.SCALED_TRANSPOSE: "b may be a's transpose times a power of two, whose product must be exactly symmetric",
}
_MEMORY_ADVICE = "memory bounds it: use a narrower dtype, or put products that share an operand side by side in one"


def describe(loop: Loop, a: Any, b: Any, c: Any) -> Explanation:
    """`c` is the result, which is the output if there was one."""
    if not np.size(c) and np.asarray(c).dtype != object:
        return Explanation("", "cpu", "nothing to compute", "the result is empty")
    if not loop.calls:
        advice = ["use float64 or another dtype of at most 64 bits a number"]
        return Explanation("", "cpu", "NumPy's own loop", "long double and objects stay with NumPy", advice=advice)
    shape, format = loop.problem.shape, FORMATS[loop.problem.format]
    if not loop.plans:
        tiny = engine.TINY_KERNEL.select(format, this_processor().instruction_set(settings.current().isa))
        why = "so small a product goes to one general kernel, without a plan"
        found = replace(_of_kernel(tiny, is_paired=False), algorithm="tiny", why=why, tasks=1, threads=1)
    else:
        found = _planned(loop, format)

    count = loop.calls * shape.count
    operations = 2 * format.parts**2 * count * shape.m * shape.k * shape.n
    arrays = [np.asarray(x) for x in (a, b, c)]
    bound = cpu.bound(operations, sum(x.size for x in arrays) * format.size, 2, found.lanes or 1)
    copies, notes = list(_numpys_copies(loop, a, b, c)), list(found.notes)
    advice = [*found.advice, *(text for _, text in copies)]
    if loop.calls > 1:
        notes.append(f"NumPy cuts the stack into {loop.calls:,} calls of {counted(shape.count, 'product')}")
        advice.append("reshape the stack to one axis, so that the threads share all of it in one call")
    if bound.limit == "overhead":
        advice.append("stack many such products, and multiply them in one call")
    elif bound.limit == "memory":
        advice.append(_MEMORY_ADVICE)
    every_copy = [*(copy for copy, _ in copies), *found.copies]
    return replace(found, bound=bound, copies=every_copy, notes=notes, advice=advice)


def _numpys_copies(loop: Loop, *arrays: Any) -> Iterator[tuple[Copy, str]]:
    """Each array that the loop did not get where it lies, with the remedy."""
    format = FORMATS[loop.problem.format]
    addresses = loop.problem.operands.a, loop.problem.operands.b, loop.problem.operands.c
    for name, given, address in zip(("a", "b", "out"), arrays, addresses, strict=True):
        if not isinstance(given, np.ndarray):
            if name != "out":
                yield Copy("cast", f"{name} is made into an array"), f"pass {name} as a NumPy array"
            continue
        low, high = byte_bounds(given)
        if not given.size or low <= address < high:
            continue
        size = given.size * format.size
        if (given.dtype.kind.replace("u", "i"), given.itemsize) != (format.kind, format.size):
            text = f"NumPy casts {name} {'from' if name == 'out' else 'to'} the kernel's {format.name}"
            yield Copy("cast", text, size), "give all the arrays one dtype"
        elif name == "out" and any(isinstance(x, np.ndarray) and np.may_share_memory(x, given) for x in arrays[:2]):
            yield Copy("overlap", "out overlaps an operand, so NumPy copies it", size), "pass an out of its own"
        else:
            text = f"NumPy copies {name}, for its alignment, byte order or sign"
            yield Copy("cast", text, size), f"convert {name} once, with astype"


def _of_kernel(variant: Variant, is_paired: bool) -> Explanation:
    kernel = variant[1]
    found = Explanation("", cpu.device(kernel.isa), "", "", sources=cpu.sources(*variant))
    if isinstance(kernel, Tile):
        name, why = "guarded" if is_paired else "packed", "each element is used often enough to repay packing"
        return replace(found, algorithm=name, why=why, lanes=kernel.vectors.lanes, tile=(kernel.mr, kernel.nr))
    if isinstance(kernel, StackKernel):
        why = f"the matrices are smaller than a vector or two, so {kernel.group} at a time fill the lanes"
        lanes = kernel.isa.vector_bytes // kernel.format.sum_size
        return replace(found, algorithm="across the stack", why=why, lanes=lanes, tile=(kernel.m, kernel.n))
    why = f"too small or thin to repay packing both operands; vectors run along {'k' if kernel.dots else 'the result'}"
    return replace(found, algorithm="direct", why=why, lanes=kernel.lanes, tile=(kernel.rows, kernel.columns))


def _planned(loop: Loop, format: Format) -> Explanation:
    first, *later = loop.plans
    # After Strassen come the plans for its fringe, unless it was refused memory and one plan did everything again.
    gave_up = bool(later) and math.prod(_sides(later[0].whole)) >= math.prod(_sides(first.whole))
    main, plans = (later[0], later) if gave_up else (first, loop.plans)
    found, grid, staging, whole = _of_kernel(main.variant, main.is_paired), main.grid, main.staging, main.whole
    threads = min(grid.launch.threads, grid.launch.tasks) * (staging.threads if staging else 1)
    name, why, advice = found.algorithm, found.why, list(cpu.advice_on_settings(main.kernel.isa, threads))
    is_whole = isinstance(main.kernel, Tile) and main.kernel.vectors.integer and not format.integer
    if is_whole:
        name, why = "whole numbers", "both operands hold small whole numbers, which are packed as 16-bit integers"
    elif main.is_paired:
        why += "; tiles that pass the guard pair their terms, and do three steps of k in the time of two"
    elif main.why_unpaired:
        reasons = [
            text.format(isa=main.kernel.isa.name) for bit, text in enumerate(UNPAIRED) if main.why_unpaired >> bit & 1
        ]
        why += f"; no terms are paired: {reasons[0]}"
        if reasons == [UNPAIRED[0]]:
            advice.append('arithmetic="guarded" would pair terms where the data allow')
    if main.levels:
        name, why = f"Strassen over {name}", f"the arithmetic is fast, and {counted(main.levels, 'level')} pay; {why}"
    elif not is_whole and _strassen_would_pay(main, loop.problem.shape, format):
        if settings.current().arithmetic == "fast":
            why = f"Strassen lacks the memory, or the data are not finite or near overflow; {why}"
        else:
            advice.append('arithmetic="fast" would add Strassen, whose error bound is only norm-wise')
    a, b, c = (order_of(x.row_step, x.column_step, format.size) for x in (whole.a, whole.b, whole.c))
    if Order.SCATTERED in (a, b):
        advice.append("an operand is contiguous along neither axis: if you reuse it, apply np.ascontiguousarray once")
    if c is Order.SCATTERED:
        advice.append("pass a contiguous out")
    return replace(
        found,
        algorithm=name,
        why=why,
        blocks={"mc": grid.region_rows, "kc": grid.kc, "nc": grid.nc, "products a task": grid.batch},
        tasks=grid.launch.tasks * (whole.count if staging else 1),
        threads=threads,
        copies=list(_own_copies(main, format)),
        guard=_guard(loop, main.swapped) if main.is_paired else None,
        notes=list(_notes(main, loop.problem.shape)),
        advice=advice,
        plans=plans,
    )


def _sides(shape: Any) -> tuple[int, int, int]:
    return shape.m, shape.k, shape.n


def _strassen_would_pay(main: PlanSummary, shape: Any, format: Format) -> bool:
    if format not in (FLOAT32, FLOAT64) or not isinstance(main.kernel, Tile):
        return False
    outline = Outline.layout(shape, is_symmetric=main.mirrors)
    return bool(levels_that_pay(format, tuning.core(this_processor()), outline))


def _own_copies(main: PlanSummary, format: Format) -> Iterator[Copy]:
    block = main.grid.shape
    if isinstance(main.kernel, Tile):
        yield Copy("packing", "a and b are packed into panels, a block at a time")
    elif main.packs_b:
        yield Copy("packing", f"{'a' if main.swapped else 'b'} is packed into panels, a block at a time")
    if main.staging:
        if block.count > 1:
            cause = f"k is cut into {block.count} pieces, which are summed afterwards"
        else:
            cause = "the kernel cannot write the result in its dtype or with its strides"
        size = math.prod((block.count, block.m, block.n, block.c.column_step))
        yield Copy("staging", f"the result passes through a buffer: {cause}", size)


def _notes(main: PlanSummary, asked: Any) -> Iterator[str]:
    if main.whole.count < asked.count:
        yield "the stack shares an operand, so it runs as one product"
    if main.swapped:
        yield "it runs transposed, as b.T @ a.T, and the tile and the blocks are that product's"
    if main.mirrors:
        yield "b is a's transpose, so only the upper triangle is computed, and then mirrored"
    if main.levels and math.prod(_sides(main.whole)) * main.whole.count < math.prod(_sides(asked)) * asked.count:
        m, k, n = _sides(main.whole)
        yield f"Strassen's blocks cover {spell((m, k))} @ {spell((k, n))}, and what is left over is multiplied plainly"
    if main.calls_until_specialised:
        calls = counted(max(main.calls_until_specialised - 1, 1), "more call")
        yield f"this is a general kernel; one for just this shape, with the same bits, is compiled after {calls}"


def _guard(loop: Loop, swapped: bool) -> Guard:
    reasons = dict(_REASONS)
    for offset, name in zip((0, verdicts.IN_B), "ba" if swapped else "ab", strict=True):
        reasons |= {objection + offset: f"{text} in {name}" for objection, text in _OBJECTIONS.items()}
    counts = loop.verdicts.tolist()
    return Guard("tiles", counts[verdicts.PAIRED], {text: counts[n] for n, text in reasons.items() if counts[n]})
