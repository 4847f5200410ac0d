"""`tw.explain` for distributed arrays: the plan over the ranks, and under it this rank's own. All call it together."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilewright.distributed import transfers
from tilewright.distributed.blocks import BlockedArray
from tilewright.distributed.group import Group
from tilewright.distributed.layout import extent, layout_of
from tilewright.distributed.products import schedule, summa
from tilewright.distributed.products.local import Block
from tilewright.distributed.products.space import volume
from tilewright.distributed.stencils import calls, parts
from tilewright.distributed.stencils.forms import windowed
from tilewright.explanation import products
from tilewright.explanation.report import Copy, Explanation
from tilewright.measure.display import counted
from tilewright.measure.shapes import spell
from tilewright.stencils.work import Iteration, Prepare, Sweep


def _own(group: Group, found: Explanation) -> Explanation:
    return replace(found, call=f"rank {group.rank}: {found.call}")


def product(group: Group, a: Any, b: Any, refusal: str | None) -> Explanation:
    """The first panels really travel, so that the local plan and the guard meet the real operands."""
    space, c = summa.agreed(group, a, b, refusal)
    call = " @ ".join(f"{spell(x.shape)} {x.dtype}" for x in (a, b))
    found = Explanation(call, counted(group.size, "rank"), "nothing to compute", "the product has no terms")
    own: list[Explanation] = []

    def explain_own(*arrays: Any) -> None:
        own.append(_own(group, products.explain(*arrays, dtype=space.sums)))

    if not space.c.shape:
        group.agree("explain", lambda: explain_own(a.local, b.local))
        why = "the vectors line up, so only each rank's sum travels"
        return replace(found, algorithm="local sums", why=why, grid=a.layout.grid, local=own[0])
    if not volume(space.whole):
        return found
    plan = schedule.plan(space, group.size)
    with group.moving("explain") as deferred:
        sweep = summa.PanelLoop(group, plan, deferred, Block(a.local, a.region), Block(b.local, b.region), c)
        operands, arrivals = sweep.fetch(0)
        transfers.wait(arrivals)
        if volume(box := plan.box(group.rank, 0)):
            blocks = (*operands, sweep.buffer(sweep.c, 0))
            deferred.run(explain_own, *(x.at(face.shadow(box)) for x, face in zip(blocks, space.faces, strict=True)))

    copies = []
    for name, side in (("a", sweep.a), ("b", sweep.b), ("the result", sweep.c)):
        wanted = sum(volume(part) for step in range(len(plan.panels)) for _, part in sweep.wanted(side, step))
        if size := wanted * side.own.values.itemsize:
            way = "receives partial sums of" if side is sweep.c else "sends panels of"
            copies.append(Copy("transfer", f"rank {group.rank} {way} {name}", size))
    fixed = "the result" if plan.fixed == "c" else plan.fixed
    return replace(
        found,
        algorithm="SUMMA",
        why=f"the busiest rank has least to do if {fixed} stays in place; panels travel beside the arithmetic",
        blocks={"panels": len(plan.panels), "widest panel": max(map(len, plan.panels))},
        grid=layout_of(getattr(space, plan.fixed).shape, group.size).grid,
        copies=copies,
        notes=["this rank's first step follows" if own else "this rank computes nothing in the first step"],
        plans=[plan],
        local=own[0] if own else None,
    )


def stencil(
    model: BlockedArray, prepare: Prepare[Any], iterates: bool, describe: Callable[[Any], Explanation]
) -> Explanation:
    """`describe` explains a call on one rank's blocks."""
    group, layout = model.group, model.layout
    work: Sweep | Iteration = calls.iterate(model, prepare)[0] if iterates else calls.agreed_sweep(model, prepare)
    call, steps = "one sweep", 1
    if isinstance(work, Iteration):
        schedule = work.schedule
        stretch = schedule.steps if schedule.tol is None else min(schedule.steps, schedule.check_every)
        steps = stretch and stretch // parts.rounds(stretch, parts.depth(layout, work.form))
        call, work = counted(schedule.steps, "step"), replace(work, schedule=replace(schedule, steps=steps, tol=None))
    cuts, placed = parts.Cuts.of(layout, work.form, steps), windowed(work.form, layout.grid)
    inner, *rim = cuts.parts(group.rank)
    work = replace(
        work, traced=replace(work.traced, form=placed.form), scalars=placed.scalars(work.scalars, inner, model.shape)
    )
    own, _ = group.prepare("explain", lambda: (_own(group, describe(work)), None))
    windows = ", ".join(spell(extent(part.window)) for part in rim)
    return Explanation(
        f"{call} of {spell(model.shape)}",
        counted(group.size, "rank"),
        "halo exchange" if any(cuts.halo) else "independent blocks",
        "each rank does its block while the halos travel, and then mends its rim"
        if any(cuts.halo)
        else "no load crosses from one rank's block to another's",
        blocks={"this rank's": model.local.shape, "halo": cuts.halo, "steps a round": steps},
        grid=layout.grid,
        copies=[Copy("transfer", f"in each round, rank {group.rank} gathers windows of {windows}")] if rim else [],
        plans=[cuts],
        local=own,
    )
