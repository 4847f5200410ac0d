"""The order in which the points of many steps are updated, so that each comes from memory once for several steps.

A point needs those within the stencil's reach from the step before. So within a *pass* of several steps, the edges of
any part of the grid can move by one `skew`, at least the reach, with each step:

    step   zone 0      seam   zone 1             a zone, in tiles
      2    000000000 ssssssss 111111111          aabbbbccccdd
      1    00000000000 ssss 11111111111          aaabbbbccccdd
      0    00000000000001111111111111111         aaaabbbbccccdd

- Threads share *zones*, which shrink and so need nothing from each other, and then the *seams* that grow between them.
  With zones on several axes, each choice of zone or seam on each axis is one round.
- A thread does a zone in *tiles* that lean backwards, each through all the pass's steps while it is in the cache.
- On an axis that wraps, the last seam runs on past the end. If it has only one zone, that slides forwards instead.

No point is computed twice, and a step overwrites the oldest level only where its last readers are done, so the grids
themselves are all the memory needed. A single sweep is a pass of one step, with no skew.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tilewright.backends.cpu.stencils.kernel import Box
from tilewright.backends.cpu.stencils.lookahead import Lookahead
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    call,
    loop,
    maximum,
    minimum,
    repeat,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.interpreter import gil_released, poll_signals
from tilewright.jit.outcome import OK, Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.stopwatch import kernel_phase


class Axis(Record):
    length: Value
    zones: Value
    grain: Value  # a power of two, of which each zone's start is a multiple
    seams: Value
    tile: Value
    skew: Value
    wraps: Value


class Program(Record):
    """A plan and its kernel."""

    planes: Axis
    rows: Axis
    columns: Axis
    depth: Value  # the most steps in a pass
    threads: Value
    releases_gil: Value
    kernel: Pointer
    arrays: Value  # inputs and outputs of one step
    levels: Value  # of an evolution, or 0
    reductions: Value
    lanes: Value

    def axis(self, number: Value | int) -> Axis:
        return Axis.element(self.pointer, number)


class _Round(Record):
    program: Pointer
    arrays: Pointer
    scalars: Pointer
    reductions: Pointer
    outcome: Pointer
    first_step: Value  # the number that the formula sees
    age: Value  # the steps that the evolution has taken before this pass
    steps: Value
    seams: Value  # a bit for each axis

    def on_seams(self, number: Value | int) -> Value:
        return (self.seams >> number) & 1 != 0

    def parts(self, number: Value | int) -> Value:
        axis = Program(self.program).axis(number)
        return select(self.on_seams(number), axis.seams, axis.zones)


class _Part:
    """A zone or a seam on one axis: where it starts and stops in the first step, and how its edges move."""

    def __init__(self, axis: Axis, number: Value, is_seam: Value) -> None:
        self.length, self.tile, self.skew = axis.length, axis.tile, axis.skew
        skew, wraps, is_last = self.skew, axis.wraps != 0, number == axis.zones - 1
        start, stop = (self.length * bound // axis.zones & -axis.grain for bound in (number, number + 1))
        self.stop = select(is_last, self.length, stop)
        self.start = select(is_seam, self.stop, start)
        self.start_moves = select(is_seam, -skew, select(wraps | (number > 0), skew, 0))
        slides = wraps & (axis.zones == 1)
        self.stop_moves = select(is_seam | slides, skew, select(wraps | ~is_last, -skew, 0))

    @contextmanager
    def tiles(self, steps: Value, outcome: Outcome) -> Iterator[Value]:
        stop = self.stop + (steps - 1) * (self.stop_moves + self.skew)
        with loop(stop, self.start, self.tile, only_while=outcome.running) as corner:
            yield corner

    def footprint(self, corner: Value, steps: Value) -> tuple[Value, Value]:
        """The first of the points that a tile touches in all its steps, and their number."""
        start = maximum(corner - steps * self.skew, 0)
        return start, maximum(minimum(corner + self.tile + self.skew, self.length) - start, 1)

    @contextmanager
    def spans(self, corner: Value, step: Value) -> Iterator[tuple[Value, Value]]:
        """The points of a tile in one step: none, one span, or two if they wrap round the end."""
        leaning = corner - step * self.skew
        start = Variable(maximum(leaning, self.start + step * self.start_moves))
        count = Variable(minimum(leaning + self.tile, self.stop + step * self.stop_moves) - start)
        with repeat(lambda: count > 0):
            with when(start >= self.length):
                start.set(start % self.length)
            stop = minimum(start + count, self.length)
            yield start, stop
            count.set(count - (stop - start))
            start.set(0)


def _aim(cursor: Lookahead, parts: list[_Part], corner: tuple[Value, ...], steps: Value, lanes: Value) -> None:
    """Point the cursor at the planes of the next tile, at a speed that gets through them while this one is done."""
    (planes, rows, columns), (z, y, x) = parts, corner
    (row, height), (column, width) = rows.footprint(y, steps), columns.footprint(x, steps)
    slices = maximum(steps * minimum(rows.tile, rows.length) // height, 1)
    cursor.update(plane=z + planes.tile + planes.skew, row=row, first_row=row, stop_row=row + height)
    cursor.update(column=column, first_column=column, stop_column=column + width, slice=(width - 1) // slices + 1)
    cursor.pace = (cursor.slice * lanes - 1) // minimum(columns.tile, columns.length) + 1


@routine
def _do_part(job: _Round, task: Value) -> None:
    program, outcome = Program(job.program), Outcome(job.outcome)
    parts, rest = list[_Part](), task
    for number in reversed(range(3)):
        parts.insert(0, _Part(program.axis(number), rest % job.parts(number), job.on_seams(number)))
        rest = rest // job.parts(number)
    planes, rows, columns = parts
    box = Box.local(starts=stack_array(INDEX, 3), stops=stack_array(INDEX, 3), arrays=job.arrays, scalars=job.scalars)
    box.reductions = job.reductions.to(FLOAT64) + task * program.reductions
    steps, levels = job.steps, program.levels
    with columns.tiles(steps, outcome) as x, rows.tiles(steps, outcome) as y, planes.tiles(steps, outcome) as z:
        with when(steps > 1):
            _aim(box.lookahead, parts, (z, y, x), steps, program.lanes)
        with loop(steps) as step, ExitStack() as spans:
            for number, (part, corner) in enumerate(zip(parts, (z, y, x), strict=True)):
                start, stop = spans.enter_context(part.spans(corner, step))
                box.starts.to(INDEX)[number], box.stops.to(INDEX)[number] = start, stop
            # The first steps read the caller's grids. After them the arrays repeat, as the buffers go round.
            age = job.age + step
            box.first_array = select(age < levels, age, levels + (age - levels) % (levels + 1)) * program.arrays
            box.update(step=job.first_step + step, copies_border=(age <= levels).convert(INDEX))
            call(program.kernel, box)
        outcome.poll()


@routine
def take_steps(
    program: Program,
    arrays: Pointer,
    scalars: Pointer,
    reductions: Pointer,
    first_step: Value,
    age: Value,
    steps: Value,
) -> None:
    """`arrays` lists the addresses of each step's inputs and outputs. Each zone leaves its own `reductions`."""
    outcome, done = Outcome.local(status=OK, cancel_hook=poll_signals.pointer()), Variable(0)
    job = _Round.local(program=program.pointer, arrays=arrays, scalars=scalars, reductions=reductions)
    job.outcome = outcome.pointer
    with gil_released(program.releases_gil != 0), repeat(lambda: (done < steps) & outcome.running()):
        passes = (steps - done + program.depth - 1) // program.depth
        job.update(first_step=first_step + done, age=age + done, steps=(steps - done + passes - 1) // passes)
        with loop(select((job.steps > 1) & (program.threads > 1), 8, 1)) as seams:
            job.seams = seams
            tasks = job.parts(0) * job.parts(1) * job.parts(2)
            with kernel_phase(tasks, program.threads):
                run_tasks(_do_part.pointer(), job.pointer, tasks, program.threads, outcome)
        done.add(job.steps)
