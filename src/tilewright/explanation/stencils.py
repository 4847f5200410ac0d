"""Take over a stencil's call once it has passed its checks, as a distributed array does, and explain it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from tilewright.backends import dlpack, registry
from tilewright.explanation import cpu_stencils
from tilewright.explanation.report import Copy, Explanation
from tilewright.measure.display import counted
from tilewright.measure.shapes import spell
from tilewright.stencils.arguments import is_array
from tilewright.stencils.stencil import Stencil
from tilewright.stencils.work import Iteration, Local, Prepare, Sweep, distributed_among


class _Explained(Exception):
    """Leaves a call before it computes anything."""


@dataclass
class _Taker:
    """Stands in a call for one of its arrays."""

    array: Any
    distributed: Any  # a distributed array of the call, or None

    def __stencil_sweep__(self, prepare: Prepare[Sweep]) -> NoReturn:
        self._explain(prepare, iterates=False)

    def __stencil_iterate__(self, prepare: Prepare[Iteration]) -> NoReturn:
        self._explain(prepare, iterates=True)

    def _explain(self, prepare: Callable[[Local], Any], iterates: bool) -> NoReturn:
        given: dict[str, Any] = {}

        def unwrapping(local: Local) -> Any:
            def unwrap(name: str, value: Any) -> Any:
                given[name] = local(name, value.array if isinstance(value, _Taker) else value)
                return given[name]

            return prepare(unwrap)

        def describe_given(work: Sweep | Iteration) -> Explanation:
            return _describe(work, given)

        if self.distributed is not None:
            raise _Explained(self.distributed.__stencil_explain__(unwrapping, iterates, describe_given))
        raise _Explained(describe_given(unwrapping(lambda name, value: dlpack.untracked(value))))


def explain(stencil: Stencil, values: Sequence[Any], keywords: dict[str, Any]) -> Explanation:
    distributed = distributed_among((*values, *keywords.values()))

    def taken(x: Any) -> Any:
        return _Taker(x, distributed) if is_array(x) or distributed_among([x]) else x

    iterates = "steps" in keywords and not stencil.takes("steps")
    call: Callable[..., Any] = stencil.iterate if iterates else stencil
    try:
        call(*map(taken, values), **{name: taken(value) for name, value in keywords.items()})
    except _Explained as explained:
        found: Explanation = explained.args[0]
        return replace(found, call=f"{getattr(stencil, '__name__', 'stencil')}, {found.call}")
    raise AssertionError("a stencil refuses a call that has no array")


def _describe(work: Sweep | Iteration, given: dict[str, Any]) -> Explanation:
    """`given` has the arguments by name, as the call got them."""
    arrays = [*work.inputs, *work.outputs] if isinstance(work, Sweep) else [*work.grids, *work.fixed]
    shape, steps = tuple(arrays[0].shape), 1 if isinstance(work, Sweep) else work.schedule.steps
    dtypes = "/".join(dict.fromkeys(work.runner.footprint(x).dtype.name for x in arrays))
    if not steps or not math.prod(map(len, work.form.region(shape))):
        found = Explanation("", "any device", "nothing to compute", "no point is updated")
    elif (backend := registry.choose(*given.values())) is registry.CPU:
        found = cpu_stencils.describe(work)
    else:
        from tilewright.explanation import devices

        found = devices.stencil(backend.name, work)

    names = [work.names[number] for number in work.traced.inputs] if isinstance(work, Sweep) else []
    copies, advice = [], []
    for name, array in zip(names, arrays, strict=False):
        read, own = map(work.runner.footprint, (array, work.runner.view(given[name], False)))
        if read.size and read.ctypes.data != own.ctypes.data:
            copies.append(
                Copy("overlap", f"{name} is copied, since the sweep would overwrite it too soon", read.nbytes)
            )
            advice.append(f"write to an array that does not overlap {name}")
    return replace(
        found,
        call=f"{'one sweep' if isinstance(work, Sweep) else counted(steps, 'step')} of {spell(shape)} {dtypes}",
        copies=[*copies, *found.copies],
        advice=[*advice, *found.advice],
    )
