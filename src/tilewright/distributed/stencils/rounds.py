"""One sweep, or many steps, in rounds: start the halos, do the block while they travel, and then mend its rim."""

from collections.abc import Callable, Container, Sequence
from functools import partial

import numpy as np

from tilewright.backends.expression import Form
from tilewright.backends.offload.stencils import reductions
from tilewright.backends.protocol import Evolution
from tilewright.distributed import transfers
from tilewright.distributed.blocks import BlockedArray
from tilewright.distributed.group import Deferred
from tilewright.distributed.layout import overlap, slices
from tilewright.distributed.stencils import parts
from tilewright.distributed.stencils.forms import windowed
from tilewright.distributed.stencils.halos import Array, halos_of
from tilewright.distributed.stencils.parts import Cuts, Part
from tilewright.stencils.work import Iteration, Sweep

Reductions = tuple[float, ...]

# The thread that keeps halos moving costs a busy core 0.2 to 0.6 ms a round, too much beside fewer updates than these.
ATTENDED_UPDATES = 30_000_000


def _round(
    model: BlockedArray,
    deferred: Deferred,
    form: Form,
    steps: int,
    blocks: Sequence[Array],
    do_block: Callable[[Part], Reductions],
    do_rim: Callable[[Part, list[Array]], Reductions],
) -> None:
    """Leaves each part's reductions in `deferred`. A rank whose work has failed still serves its neighbours."""
    halos = halos_of(Cuts.of(model.layout, form, steps), model.group.rank)
    travelling: Container[int] = form.shifted if steps == 1 else range(len(blocks))
    windows, moving = halos.start(model.group, blocks, travelling)
    if model.local.size * steps >= ATTENDED_UPDATES:
        transfers.in_background()
    else:  # One look sets them off, and they go as far as the transport takes them by itself.
        transfers.advance()
    deferred.value = [deferred.run(do_block, halos.inner)]
    transfers.wait(moving)
    deferred.value += [deferred.run(do_rim, part, arrays) for part, arrays in zip(halos.rim, windows, strict=True)]


def _combined(form: Form, deferred: Deferred) -> Reductions:
    """Every rank combines the same parts in the same order."""
    return reductions.finish(form, zip(*(part for rank in deferred.values for part in rank), strict=True))


def sweep(model: BlockedArray, work: Sweep) -> Reductions:
    """`work` is on this rank's blocks of arrays that are laid out as `model` is."""
    placed, updated = windowed(work.form, model.layout.grid), work.form.region(model.shape)

    def run(part: Part, inputs: Sequence[Array], outputs: Sequence[Array]) -> Reductions:
        scalars = placed.scalars(work.scalars, part, model.shape)
        return work.runner.sweep(placed.form, inputs, outputs, scalars, work.step)

    def do_rim(part: Part, windows: list[Array]) -> Reductions:
        outputs = [np.empty(windows[0].shape, block.dtype) for block in work.outputs]
        found, points = run(part, windows, outputs), overlap(part.core, updated)
        for block, output in zip(work.outputs, outputs, strict=True):
            block[slices(points, model.region)] = output[slices(points, part.window)]
        return found

    do_block = partial(run, inputs=work.inputs, outputs=work.outputs)
    with model.group.moving("a stencil") as deferred:
        _round(model, deferred, work.form, 1, work.inputs, do_block, do_rim)
    return _combined(work.form, deferred)


class Rounds:
    """The `Evolution` of distributed grids."""

    def __init__(self, model: BlockedArray, work: Iteration) -> None:
        self._model, self._work, self._depth = model, work, parts.depth(model.layout, work.form)
        self._placed = windowed(work.form, model.layout.grid)
        self._present: Sequence[Array] = work.grids
        self._block: Evolution | None = None

    def advance(self, first_step: int, steps: int) -> Reductions:
        model, work = self._model, self._work
        with model.group.moving("iterate") as deferred:
            for left in range(parts.rounds(steps, self._depth), 0, -1):
                count = steps // left
                do_block, do_rim = (partial(do, first_step, count) for do in (self._do_block, self._do_rim))
                _round(model, deferred, work.form, count, [*self._present, *work.fixed], do_block, do_rim)
                first_step, steps = first_step + count, steps - count
        return _combined(work.form, deferred)

    def grids(self) -> list[BlockedArray]:
        model = self._model
        if self._present is self._work.grids:
            model.group.agree("iterate", self._copy)
        return [type(model)(model.group, model.shape, block) for block in self._present]

    def _copy(self) -> None:
        self._present = [block.copy() for block in self._present]

    def _scalars(self, part: Part) -> list[float]:
        return self._placed.scalars(self._work.scalars, part, self._model.shape)

    def _evolve(self, part: Part, arrays: Sequence[Array]) -> Evolution:
        count = len(self._present)
        return self._work.runner.evolve(self._placed.form, arrays[:count], arrays[count:], self._scalars(part))

    def _do_block(self, first_step: int, steps: int, part: Part) -> Reductions:
        if self._block and hasattr(self._block, "resume"):  # Going on in the mended grids saves making new ones.
            self._block.resume(self._scalars(part))
        else:
            self._block = None  # A device must not hold two at once.
            self._block = self._evolve(part, [*self._present, *self._work.fixed])
        found = self._block.advance(first_step, steps)
        self._present = self._block.grids()
        return found

    def _do_rim(self, first_step: int, steps: int, part: Part, windows: list[Array]) -> Reductions:
        evolution = self._evolve(part, windows)
        found = evolution.advance(first_step, steps)
        for block, grid in zip(self._present, evolution.grids(), strict=True):
            block[slices(part.core, self._model.region)] = grid[slices(part.core, part.window)]
        return found
