"""A call of `tw.linalg`, in words. It is made once, since it changes none of its arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.backends.cpu.formats import format_of
from tilewright.backends.cpu.linalg import loops
from tilewright.backends.cpu.linalg.calls import GUFUNCS, LANE_SIDE
from tilewright.backends.cpu.numbers import Numbers
from tilewright.explanation import cpu
from tilewright.explanation.report import Copy, Explanation
from tilewright.machine import cores
from tilewright.machine.processor import this_processor
from tilewright.measure.launches import listening
from tilewright.measure.shapes import spell
from tilewright.measure.workloads import solver_operations

_ALGORITHMS = {"cholesky": "Cholesky", "qr": "Householder QR"}


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation:
    with np.errstate(all="ignore"), listening() as heard:
        result = function(*arguments, **keywords)
    name, character, arrays = heard["kernel"][-1]
    public, kernel, cores_of_inputs, _ = GUFUNCS[name]
    inputs, chosen, format = arrays[: len(cores_of_inputs)], settings.current(), format_of(character)
    stack = np.broadcast_shapes(
        *(x.shape[: x.ndim - len(axes)] for x, axes in zip(inputs, cores_of_inputs, strict=True))
    )
    count, (rows, columns) = math.prod(stack), arrays[0].shape[-2:]
    isa, threads = this_processor().instruction_set(chosen.isa), cores.threads_for(chosen)
    plan = loops.schedule(count, rows, columns, arrays[1].shape[-1] if name in ("solve", "qr") else 1, threads)
    lanes, is_blocked = Numbers.widest(format, isa).lanes, plan.method == loops.BLOCKED

    algorithm = _ALGORITHMS.get(public, "LU with partial pivoting")
    copies = [
        Copy("cast", f"NumPy casts {label} to the kernel's {format.name}", x.size * format.size)
        for label, x in zip("ab", inputs, strict=False)
        if x.dtype != np.dtype(character)
    ]
    if is_blocked:
        algorithm, why = f"blocked {algorithm}", f"a side is over {LANE_SIDE}, so most of the work is products"
        copies.append(Copy("staging", "each matrix is copied to where it is factorised", rows * columns * format.size))
        notes = ["each thread takes whole matrices" if plan.threads > 1 else "the threads share each large step"]
    else:
        algorithm, why = f"{algorithm}, one matrix to a lane", f"no side is over {LANE_SIDE}"
        notes = [f"the kernel is unrolled for a side of {rows}"] if plan.method else []
    outputs = result if isinstance(result, tuple) else (result,)
    size = sum(np.asarray(x).size for x in (*inputs, *outputs)) * format.size
    operations = solver_operations(name, arrays[0].shape, arrays[:2][-1].shape) * format.parts**2
    bound, advice = cpu.bound(operations, size, 2, lanes), list(cpu.advice_on_settings(isa, threads))
    if count < lanes and not is_blocked:
        advice.append("stack many such matrices, and pass them in one call")
    is_one_team = is_blocked and plan.threads == 1
    return Explanation(
        call=f"{public} of {', '.join(spell(x.shape) for x in inputs)} {format.name}",
        device=cpu.device(isa),
        algorithm=algorithm,
        why=why,
        lanes=lanes,
        tasks=None if is_one_team else plan.tasks,
        threads=threads if is_one_team else min(plan.threads, plan.tasks),
        copies=copies,
        bound=bound,
        notes=notes,
        advice=advice,
        sources=cpu.sources(*loops.KERNEL.select(format, isa, loops.KERNELS.index(kernel), plan.method)),
    )
