"""A stencil's call with distributed arrays: each rank checks its own blocks, and all must be asking the same thing."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tilewright.backends.expression import Form, Scalar
from tilewright.backends.protocol import Evolution
from tilewright.distributed.blocks import BlockedArray, require_same
from tilewright.distributed.stencils import rounds
from tilewright.stencils.iteration import are_finite
from tilewright.stencils.work import Iteration, Prepare, Sweep

Work = TypeVar("Work", Sweep, Iteration)


def agreed_sweep(model: BlockedArray, prepare: Prepare[Sweep]) -> Sweep:
    return _agreed(model, "a stencil", prepare, lambda work: ({"step": work.step}, None))[0]


def sweep(model: BlockedArray, prepare: Prepare[Sweep]) -> Any:
    work = agreed_sweep(model, prepare)
    return work.traced.result(rounds.sweep(model, work))


def iterate(model: BlockedArray, prepare: Prepare[Iteration]) -> tuple[Iteration, Evolution]:
    def describe(work: Iteration) -> tuple[dict[str, Any], Any]:
        facts = {name: getattr(work.schedule, name) for name in ("steps", "first_step", "tol", "check_every")}
        wish = "calls" if callable(work.progress) else "bar" if work.progress else None
        return facts | {"the number of grids": len(work.grids)}, wish

    def finiteness(grids: Sequence[BlockedArray]) -> Callable[[], bool]:
        """With a residual, one rank alone may ask whether the run diverged. So the ranks agree on it now."""
        if not work.form.reductions:
            return functools.partial(_are_finite, grids)
        return functools.partial(bool, _are_finite(grids))

    group = model.group
    work, wishes = _agreed(model, "iterate", prepare, describe)
    draws = "bar" in wishes and wishes.index("bar") == group.rank
    if any(wishes) and not draws and not callable(work.progress):  # It must still pause when the others do.
        work = replace(work, progress=lambda steps, residual: None)
    schedule = replace(work.schedule, on_all=lambda test: all(group.agree("a report of progress", test)))
    return replace(work, schedule=schedule, finiteness=finiteness), rounds.Rounds(model, work)


def _are_finite(grids: Sequence[BlockedArray]) -> bool:
    return all(grids[0].group.agree("diverged", lambda: are_finite(grid.local for grid in grids)))


def _agreed(
    model: BlockedArray,
    operation: str,
    prepare: Prepare[Work],
    describe: Callable[[Work], tuple[dict[str, Any], Any]],
) -> tuple[Work, list[Any]]:
    """`describe` gives what must be alike on all ranks, and something that may differ. Each rank's is returned."""

    def make() -> tuple[Work, tuple[dict[str, Any], Any]]:
        origins: dict[str, str] = {}
        work = prepare(functools.partial(_block, model, origins))
        (digest, used), (facts, own) = _summary(work.traced.written), describe(work)
        names = [work.names[number] for number in work.traced.scalars]
        common = {"the shape": model.shape, "the list of dtypes": work.form.inputs, "the stencil": digest}
        scalars = {f"the scalar {names[n]}": repr(work.scalars[n]) for n in used}
        return work, (common | facts | scalars | origins, own)

    work, told = model.group.prepare(operation, make)
    facts, owns = zip(*told, strict=True)
    if facts.count(facts[0]) < len(facts):
        for what in facts[0]:
            require_same(operation, what, [each.get(what) for each in facts])
    return work, list(owns)


@functools.lru_cache(512)
def _summary(form: Form) -> tuple[str, list[int]]:
    """A name that equal forms have in every process, and the scalars that the form uses."""
    digest = hashlib.sha256(repr(form).encode()).hexdigest()[:12]
    return f"formula {digest}", [node.number for node in form.nodes if isinstance(node, Scalar)]


def _block(model: BlockedArray, origins: dict[str, str], name: str, value: Any) -> Any:
    """What this rank's back end gets for an argument. Notes which array it is."""
    if not isinstance(value, BlockedArray):
        if getattr(value, "ndim", 0):
            raise TypeError(f"{name} is not distributed, but other arrays of this call are: use distributed.scatter")
        return value
    if value.group is not model.group:
        raise ValueError(f"{name} was made with another communicator than the first array of this call")
    if value.shape != model.shape:
        raise ValueError(f"{name} has shape {value.shape}, but the first array has {model.shape}: give all one shape")
    origins[name] = value.origin
    return value.local
