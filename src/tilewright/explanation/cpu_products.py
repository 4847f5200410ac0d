"""A product on the CPU, in words."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright import settings
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.direct.stacks import StackKernel
from tilewright.backends.cpu.direct.tiling import DirectKernel, Loads
from tilewright.backends.cpu.formats import FORMATS
from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.planning import launch, methods, plan, programs
from tilewright.backends.cpu.planning.tasks import Plan
from tilewright.backends.cpu.tiles import Order, Tile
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
    verdicts.UNASKED: "too small a tile at an edge",
    verdicts.NOISY: "zeros or spread magnitudes put the error bound out of reach",
    verdicts.REPEATING: "both operands repeat their values, so rounding errors would add up",
}
_MEMORY_ADVICE = "memory bounds it: use a narrower dtype, or put products that share an operand side by side in one"


def describe(loop: Loop, a: Any, b: Any, c: Any) -> Explanation:
    """`c` is the result, which is the output if there was one."""
    if not np.size(c) and np.asarray(c).dtype != object:
        return Explanation("", "cpu", "nothing to compute", "the result is empty")
    if not loop.calls:
        advice = ["use float64 or another dtype of at most 64 bits a number"]
        return Explanation("", "cpu", "NumPy's own loop", "long double and objects stay with NumPy", advice=advice)
    shape, format = loop.key.shape, FORMATS[loop.key.format]
    if sweep := programs.tiny_sweep(loop.key):
        why = "so small a product goes to one general kernel, without a plan"
        found = replace(_of_kernel(sweep, None), algorithm="tiny", why=why, tasks=1, threads=1)
    else:
        found = _planned(loop)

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
    format = FORMATS[loop.key.format]
    for name, given, address in zip(("a", "b", "out"), arrays, loop.addresses, strict=True):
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


def _plans(loop: Loop) -> tuple[list[Plan], bool]:
    """The plans that ran, and whether Strassen's gave up. A general kernel's program has patience left."""
    key, hot = loop.key, loop.program.patience <= 0
    plans = programs.plans_for(key, hot)
    if not plans[0].levels:
        return plans, False
    again = type(key).from_buffer_copy(key)
    again.part = programs.CLASSICAL
    classical = programs.plans_for(again, hot)
    gave_up = loop.program.steps <= 1 and bytes(launch.program(classical[0]).shape) == bytes(loop.program.shape)
    return (classical, True) if gave_up else (plans, False)


def _of_kernel(kernel: Tile | DirectKernel | StackKernel, form: tuning.Pairing | None) -> Explanation:
    found = Explanation("", cpu.device(kernel.isa), "", "", sources=cpu.sources(*launch.main_kernel(kernel, form)))
    if isinstance(kernel, Tile):
        name, why = "guarded" if form else "packed", "each element is used often enough to repay packing"
        return replace(found, algorithm=name, why=why, lanes=kernel.vectors.lanes, tile=(kernel.mr, kernel.nr))
    if isinstance(kernel, StackKernel):
        why = f"the matrices are smaller than a vector or two, so {kernel.group} at a time fill the lanes"
        lanes = kernel.isa.vector_bytes // kernel.format.sum_size
        return replace(found, algorithm="across the stack", why=why, lanes=lanes, tile=(kernel.m, kernel.n))
    why = f"too small or thin to repay packing both operands; vectors run along {'k' if kernel.dots else 'the result'}"
    return replace(found, algorithm="direct", why=why, lanes=kernel.lanes, tile=(kernel.rows, kernel.columns))


def _planned(loop: Loop) -> Explanation:
    plans, gave_up = _plans(loop)
    main, method = plans[0], plans[0].method
    assert method
    found, staging = _of_kernel(method.kernel, method.form), main.staging
    threads = min(main.threads, main.tasks) * (staging.threads if staging else 1)
    name, why, advice = found.algorithm, found.why, list(cpu.advice_on_settings(method.kernel.isa, threads))
    whole = staging.problem if staging else main.problem
    if method.form:
        why += "; tiles that pass the guard pair their terms, and do three steps of k in the time of two"
    elif isinstance(method.kernel, Tile) and not gave_up:
        context = plan.context_of(settings.current(), this_processor())
        why += f"; no terms are paired: {methods.why_unpaired(whole, context) or 'the transpose is classical'}"
        if context.arithmetic == "classical" and not methods.why_unpaired(
            whole, context._replace(arithmetic="guarded")
        ):
            advice.append('arithmetic="guarded" would pair terms where the data allow')
    if main.levels:
        name, why = f"Strassen over {name}", f"the arithmetic is fast, and {counted(main.levels, 'level')} pay; {why}"
    elif gave_up:
        why = "Strassen met a value that is not finite, or lacked memory, so the product is done again, classically"
    elif plan.strassen_levels(whole, tuning.core(this_processor())):
        advice.append('arithmetic="fast" would add Strassen, whose error bound is only norm-wise')
    if any(x.order(whole.format.size) is Order.SCATTERED for x in (whole.a, whole.b)):
        advice.append("an operand is contiguous along neither axis: if you reuse it, apply np.ascontiguousarray once")
    if whole.c.order(whole.format.size) is Order.SCATTERED:
        advice.append("pass a contiguous out")
    return replace(
        found,
        algorithm=name,
        why=why,
        blocks={"mc": main.region_rows, "kc": method.kc, "nc": main.nc, "products a task": main.batch},
        tasks=main.tasks * (whole.count if staging else 1),
        threads=threads,
        copies=list(_own_copies(main)),
        guard=_guard(loop, main.swapped) if method.form else None,
        notes=list(_notes(plans, loop)),
        advice=advice,
        plans=plans,
    )


def _own_copies(main: Plan) -> Iterator[Copy]:
    kernel, problem = main.method and main.method.kernel, main.problem
    if isinstance(kernel, Tile):
        yield Copy("packing", "a and b are packed into panels, a block at a time")
    elif isinstance(kernel, DirectKernel) and kernel.loads is Loads.PACKED:
        yield Copy("packing", f"{'a' if main.swapped else 'b'} is packed into panels, a block at a time")
    if main.staging:
        if problem.count > 1:
            cause = f"k is cut into {problem.count} pieces, which are summed afterwards"
        else:
            cause = "the kernel cannot write the result in its dtype or with its strides"
        size = math.prod((problem.count, problem.m, problem.n, problem.format.exact.size))
        yield Copy("staging", f"the result passes through a buffer: {cause}", size)


def _notes(plans: list[Plan], loop: Loop) -> Iterator[str]:
    main, shape = plans[0], loop.key.shape
    whole = main.staging.problem if main.staging else main.problem
    if whole.count < shape.count:
        yield "the stack shares an operand, so it runs as one product"
    if main.swapped:
        yield "it runs transposed, as b.T @ a.T, and the tile and the blocks are that product's"
    if plans[-1].method is None:
        yield "b is a's transpose, so only the upper triangle is computed, and then mirrored"
    for fringe in plans[1:] if main.levels else ():
        rest = fringe.staging.problem if fringe.staging else fringe.problem
        yield f"{spell((rest.m, rest.k))} @ {spell((rest.k, rest.n))} is left over from Strassen's blocks"
    if main.patience and not main.levels:
        calls = counted(max(loop.program.patience - 1, 1), "more call")
        yield f"this is a general kernel; one for just this shape, with the same bits, is compiled after {calls}"


def _guard(loop: Loop, swapped: bool) -> Guard:
    reasons = dict(_REASONS)
    for offset, name in zip((0, verdicts.IN_B), "ba" if swapped else "ab", strict=True):
        reasons |= {objection + offset: f"{text} in {name}" for objection, text in _OBJECTIONS.items()}
    counts = loop.verdicts.tolist()
    return Guard("tiles", counts[verdicts.PAIRED], {text: counts[n] for n, text in reasons.items() if counts[n]})
