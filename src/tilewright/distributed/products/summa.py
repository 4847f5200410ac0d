"""The product of distributed arrays. While a rank multiplies one pair of panels, the next pair is on its way."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright import products
from tilewright.distributed import layout, transfers
from tilewright.distributed.blocks import BlockedArray, require_same
from tilewright.distributed.group import Deferred, Group
from tilewright.distributed.layout import Region
from tilewright.distributed.products import local, schedule
from tilewright.distributed.products.local import Block
from tilewright.distributed.products.schedule import Schedule
from tilewright.distributed.products.space import Face, Operand, Space, volume
from tilewright.distributed.transfers import Transfer


def agreed(group: Group, a: Any, b: Any, refusal: str | None) -> tuple[Space, Block]:
    """The product's space and this rank's block of zeros for the result, once every rank's checks have passed."""

    def make() -> tuple[tuple[Space, Block], tuple[Operand, Operand, str, str]]:
        if refusal:
            raise TypeError(refusal)
        for x in (a, b):
            if not isinstance(x, BlockedArray):
                kind = type(x).__name__
                raise TypeError(f"matmul: both operands must be distributed, but one is {kind}: scatter it first")
            if x.group is not group:
                raise ValueError("matmul: the operands must be distributed over one and the same communicator")
        described = Operand(a.shape, a.dtype), Operand(b.shape, b.dtype)
        space = Space.of(*described)
        region = layout.layout_of(space.c.shape, group.size).region(group.rank) if space.c.shape else ()
        return (space, Block(np.zeros(layout.extent(region), space.sums), region)), (*described, a.origin, b.origin)

    made, operands = group.prepare("matmul", make)
    for name, values in zip("ABAB", zip(*operands, strict=True), strict=True):
        require_same("matmul", name, values)
    return made


def multiply(group: Group, a: Any, b: Any, refusal: str | None = None) -> Any:
    """`a @ b` as a distributed array or, for two vectors, as a number on every rank.

    A `refusal` on any rank is raised on all.
    """
    space, c = agreed(group, a, b, refusal)
    if not space.c.shape:
        return _dot(group, space, a, b)
    with group.moving("matmul") as deferred:
        if volume(space.whole):
            blocks = (Block(x.local, x.region) for x in (a, b))
            PanelLoop(group, schedule.plan(space, group.size), deferred, *blocks, c).run()
        result: Any = deferred.run(np.asarray, c.values, space.c.dtype)
    return type(a)(group, space.c.shape, result)


def _dot(group: Group, space: Space, a: BlockedArray, b: BlockedArray) -> Any:
    """Vectors of one length line up, and every rank adds the same parts in the same order."""
    parts = group.agree("matmul", lambda: products.matmul(a.local, b.local, dtype=space.sums))
    return np.sum(parts, dtype=space.sums).astype(space.c.dtype)


class _Side(NamedTuple):
    """One array, as this rank sees it."""

    face: Face
    own: Block
    visitors: list[int]


class PanelLoop:
    def __init__(self, group: Group, plan: Schedule, deferred: Deferred, *blocks: Block) -> None:
        self.group, self.plan, self.deferred = group, plan, deferred
        self.a, self.b, self.c = (
            _Side(face, block, plan.visitors(face, group.rank))
            for face, block in zip(plan.space.faces, blocks, strict=True)
        )

    def run(self) -> None:
        steps, coming = len(self.plan.panels), self.fetch(0)
        returning: list[Transfer] = []
        addends: list[Block] = []
        for step in range(steps):
            operands, arrivals = coming
            if step + 1 < steps:
                coming = self.fetch(step + 1)
            transfers.in_background()
            transfers.wait(arrivals)
            sums = self.compute(step, *operands)
            self.add(addends, returning)
            addends, returning = self.deliver(step, sums)
        self.add(addends, returning)

    def fetch(self, step: int) -> tuple[list[Block], list[Transfer]]:
        """Post a step's operands, both this rank's and those that others need of it."""
        operands, moving = [], []
        for side in (self.a, self.b):
            moving += [self.group.send(side.own.at(part), rank) for rank, part in self.wanted(side, step)]
            operands.append(panel := self.buffer(side, step))
            for rank, part in self.owners(side, panel):
                if rank == self.group.rank:
                    panel.at(part)[...] = side.own.at(part)
                else:
                    moving.append(self.group.receive(panel.at(part), rank))
        return operands, moving

    def compute(self, step: int, a: Block, b: Block) -> Block:
        box, sums = self.plan.box(self.group.rank, step), self.buffer(self.c, step)
        if volume(box):
            adding = sums is self.c.own and step > 0
            self.deferred.run(local.multiply, self.plan.space, box, a, b, sums, adding)
        return sums

    def deliver(self, step: int, sums: Block) -> tuple[list[Block], list[Transfer]]:
        """Post a step's partial sums. Returns those that belong to this rank, once the transfers are done."""
        addends, moving = [], []
        for rank, part in self.owners(self.c, sums):
            if rank == self.group.rank:
                addends.append(Block(sums.at(part), part))
            else:
                moving.append(self.group.send(sums.at(part), rank))
        for rank, part in self.wanted(self.c, step):
            addends.append(Block.empty(part, sums.values.dtype))
            moving.append(self.group.receive(addends[-1].values, rank))
        return addends, moving

    def add(self, addends: list[Block], moving: list[Transfer]) -> None:
        transfers.wait(moving)
        for addend in addends:
            target: NDArray[Any] = self.c.own.at(addend.region)
            self.deferred.run(np.add, target, addend.values, target)

    def buffer(self, side: _Side, step: int) -> Block:
        """This rank's own block if that is all that it touches in a step, and otherwise a new one."""
        box = self.plan.box(self.group.rank, step)
        region = side.face.shadow(box)
        return side.own if not volume(box) or side.own.holds(region) else Block.empty(region, side.own.values.dtype)

    def owners(self, side: _Side, buffer: Block) -> Iterator[tuple[int, Region]]:
        if buffer is not side.own:
            yield from layout.layout_of(side.face.shape, self.group.size).owners(buffer.region)

    def wanted(self, side: _Side, step: int) -> Iterator[tuple[int, Region]]:
        """The parts of this rank's block that others touch in a step."""
        for rank in side.visitors:
            box = self.plan.box(rank, step)
            if volume(box) and volume(part := layout.overlap(side.face.shadow(box), side.own.region)):
                yield rank, part
