"""Decide from a few tiles, before a guarded product starts, whether to pair at all and in how long chunks.

The guard alone answers for accuracy. But it computes a tile twice if only some of its entries pass, so data near its
limit is quicker classically. The choice is made once, from places that depend only on the shape, so that it is the
same for every entry and for any number of threads.
"""

import numpy as np

from tilewright.backends.cpu.cost_model import real
from tilewright.backends.cpu.formats import Format, Lanes
from tilewright.backends.cpu.packed import guard, verdicts
from tilewright.backends.cpu.packed.classical import Panels
from tilewright.backends.cpu.packed.driver import pack_panels
from tilewright.backends.cpu.plans import PackedPlan
from tilewright.backends.cpu.records import Job, Matrix
from tilewright.backends.cpu.tiles import Tile
from tilewright.jit import (
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    quickly_compiled,
    return_,
    select,
    when,
)
from tilewright.jit.scratch import scratch
from tilewright.jit.values import floor_power_of_two

_MOST_SAMPLES, _LINES_FOR_A_SAMPLE = 8, 512
_MIXED_COST = 3  # A tile that is computed both ways loses what this many paired ones save.
# For short chunks and for long ones, which save little: the samples must pass at `share - doubt / samples` of the
# guard's tolerance, because one tile says little about the others. Fitted on the families of data in the tests.
_SHARES_AND_DOUBTS = (1.0, 0.18), (0.92, 0.12)
_COMPARED = 8  # steps of a row of A and a column of B


def _may_be_scaled_transpose(tile: Tile, format: Format, a: Matrix, b: Matrix, line: Value, depth: Value) -> Value:
    """Whether B may be A's transpose, or the conjugate of that, times a power of two other than 1.

    Such a product must be exactly symmetric. But the guard's tests of range and of whole numbers could then pass a row
    and refuse its column.
    """
    single, precision = Lanes(tile.isa, format, 1), np.finfo(f"f{tile.size}").nmant
    mantissa, magnitude = 2**precision - 1, 2 ** (8 * tile.size - 1) - 1
    is_ruled_out = Variable(0)
    with loop(_COMPARED) as number:
        k = number * depth // _COMPARED
        x, y = (
            single.load(place).reinterpret(single.sums.bits) & magnitude for place in (a.at(line, k), b.at(k, line))
        )
        rules_out = (((x ^ y) & mantissa) != 0) | ((x == y) & (x != 0))
        is_ruled_out.set(select(single.sums.every(rules_out), 1, is_ruled_out))
    return is_ruled_out == 0


def _pack_sample(tile: Tile, format: Format, job: Job, number: Value, samples: Value, workspace: Pointer) -> Panels:
    """Each side is cut into as many parts as there are samples, and each part gets one."""
    plan, mr, nr = PackedPlan(job.plan), tile.mr // format.parts, tile.nr // format.parts

    def place(length: Value, stride: int, unit: Value | int) -> Value:
        return (2 * number + 1) * stride % (2 * samples) * length // (2 * samples) // unit * unit

    product = place(plan.grid.shape.count, 7, 1)
    (a, b, _), k = plan.grid.shape.matrices(job.operands, product), plan.grid.depth(product)
    i, j, p = place(plan.whole_rows, 1, mr), place(plan.whole_columns, 3, nr), place(k, 5, plan.grid.kc)
    panels = Panels.local(depth=minimum(k - p, plan.grid.kc))
    panels.update(a=plan.a.first_panel(workspace), b=plan.b.first_panel(workspace))
    rows, columns = minimum(plan.whole_rows - i, mr), minimum(plan.whole_columns - j, nr)
    pack_panels(plan.a, mr, a.starting_at(i, p), rows, panels.depth, panels.a)
    pack_panels(plan.b, nr, b.starting_at(p, j).transposed(), columns, panels.depth, panels.b)
    return panels


@quickly_compiled
def take_survey(tile: Tile, format: Format, job: Job) -> None:
    """A launch's prologue. Where one product takes several launches, the first decides for all."""
    plan = PackedPlan(job.plan)
    with when(job.survey.verdict != verdicts.UNASKED):
        return_()
    with loop(plan.grid.shape.count) as product:
        (a, b, _), middle = plan.grid.shape.matrices(job.operands, product), plan.whole_rows // 2
        is_square = plan.whole_rows == plan.whole_columns
        with when(is_square), when(_may_be_scaled_transpose(tile, format, a, b, middle, plan.grid.depth(product))):
            job.survey.update(verdict=verdicts.SCALED_TRANSPOSE)
            return_()

    lines = (plan.whole_rows + plan.whole_columns) * plan.grid.shape.count * format.parts
    samples = floor_power_of_two(minimum(maximum(lines // _LINES_FOR_A_SAMPLE, 1), _MOST_SAMPLES))
    paired, mixed, paired_in_long_chunks, reason = Variable(0), Variable(0), Variable(0), Variable(verdicts.NOISY)
    with scratch(plan.grid.workspace, job.outcome) as workspace, loop(samples) as number:
        panels = _pack_sample(tile, format, job, number, samples, workspace)
        short, long = (
            guard.judge(tile, panels, constant(is_long), (share - doubt / real(samples)) * guard.TOLERANCE, workspace)
            for is_long, (share, doubt) in enumerate(_SHARES_AND_DOUBTS)
        )
        for tally, counts in ((paired, short == guard.EVERY_ENTRY), (mixed, short == guard.SOME_ENTRIES)):
            tally.add(select(counts, 1, 0))
        paired_in_long_chunks.add(select(long == guard.EVERY_ENTRY, 1, 0))
        reason.set(select(short == guard.EVERY_ENTRY, reason, maximum(reason, guard.refusal(panels))))
    pays = paired >= maximum(_MIXED_COST * mixed, 1)
    job.survey.update(
        verdict=select(pays, verdicts.PAIRED, reason), has_long_chunks=select(paired_in_long_chunks >= paired, 1, 0)
    )
