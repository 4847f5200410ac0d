"""A stencil call on the CPU, in words. No plan depends on the data, so nothing runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilewright.backends.cpu.stencils import launch
from tilewright.backends.cpu.stencils.access import Spacing
from tilewright.backends.cpu.stencils.kernel import LOOPS, update_box
from tilewright.backends.cpu.stencils.launch import Launch
from tilewright.explanation import cpu, forms
from tilewright.explanation.report import Copy, Explanation
from tilewright.measure.display import counted
from tilewright.measure.shapes import Shape
from tilewright.stencils.work import Iteration, Sweep


class _Launches(launch.Evolution):
    """Lists the launches, each with its steps, instead of making them."""

    def __init__(self, work: Iteration) -> None:
        super().__init__(work.form, work.grids, work.fixed, work.scalars)
        self.found: list[tuple[Any, int]] = []

    def advance(self, first_step: int, steps: int) -> tuple[float, ...]:
        while steps:
            self.found.append(self.next_launch(self.arranged(), sum(count for _, count in self.found), steps))
            steps -= self.found[-1][1]
        return ()


def describe(work: Sweep | Iteration) -> Explanation:
    if isinstance(work, Sweep):
        run = launch.launch_for(work.form, arrays := (*work.inputs, *work.outputs))
        assert isinstance(run, Launch)
        return _of_launch(run, work, arrays[0].shape)

    launches, schedule = _Launches(work), work.schedule
    # From the step at which every given grid has been dropped, each stretch between two checks is like the last.
    enough = schedule.steps if schedule.tol is None else (len(work.grids) + 1) * schedule.check_every
    replace(schedule, steps=min(schedule.steps, enough)).run(launches, None)
    run, _ = max(reversed(launches.found), key=lambda each: each[1])
    found = _of_launch(run, work, work.grids[0].shape)
    made = [*work.grids, *work.grids[: len(work.form.outputs)]]
    copies = [Copy("grids", f"the steps go round {counted(len(made), 'new grid')}", sum(x.nbytes for x in made))]
    notes, advice = list(found.notes), list(found.advice)
    if work.form.reductions:
        notes.append("a step whose residual is looked at is a sweep of its own; the others compute none")
    if schedule.tol is not None and found.bound and found.bound.limit == "memory":
        advice.append(f"a check_every above {schedule.check_every} allows more steps in a pass")
    return replace(found, copies=copies, notes=notes, advice=advice, plans=[each.plan for each, _ in launches.found])


def _of_launch(run: Launch, work: Sweep | Iteration, shape: Shape) -> Explanation:
    kernel, plan = run.kernel, run.plan

    def by_axis(sizes: Sequence[int]) -> Shape:
        loops = dict(zip(kernel.order, LOOPS[len(shape)], strict=True))
        return tuple(sizes[loops[axis]] for axis in range(len(shape)))

    operations, size = forms.cost(kernel.form, shape)
    bound = cpu.bound(operations * plan.depth, size, 1, kernel.lanes)
    threads = min(plan.threads, tasks := math.prod(plan.zones))
    names = [work.names[number] for number in (*work.traced.inputs, *work.traced.outputs)]
    advice = [
        *forms.advice_on_strides(names, [spacing is not Spacing.GENERAL for spacing in kernel.spacings]),
        *cpu.advice_on_settings(kernel.isa, threads),
    ]
    if isinstance(work, Sweep) and bound.limit != "compute":
        advice.append("if you call it in a loop, iterate can take many steps while a tile is in the cache")
    if bound.limit != "overhead" and "float64" in kernel.dtypes:
        advice.append("float32 arrays would halve the bytes, if their precision will do")
    if plan.depth > 1:
        name, why = "temporal blocking", f"each tile takes {plan.depth} steps while it is in the cache"
    else:
        name, why = "fused sweep", "the whole formula is done in one pass over the arrays, without temporaries"
    return Explanation(
        "",
        cpu.device(kernel.isa),
        name,
        why,
        lanes=kernel.lanes,
        tile=tuple(map(min, by_axis(plan.tile), shape)) if plan.depth > 1 else None,
        blocks={"zones": by_axis(plan.zones), "steps a pass": plan.depth},
        tasks=tasks,
        threads=threads,
        bound=bound,
        notes=list(_notes(run)),
        advice=advice,
        plans=[plan],
        sources=cpu.sources(update_box, kernel),
    )


def _notes(run: Launch) -> Iterator[str]:
    yield f"vectors run along axis {run.kernel.order[-1]}"
    if run.kernel.streams:
        yield "the output is too large to stay in the caches, so it is written past them"
    if run.kernel.ahead:
        yield f"the arrays exceed the L2 caches, so each is prefetched {run.kernel.ahead} bytes ahead"
    if run.kernel.looks_ahead:
        yield "the grids exceed the L2 caches, so the next tile is prefetched"
