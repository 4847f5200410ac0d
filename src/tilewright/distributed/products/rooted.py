"""The product of operands that rank 0 holds.

They go out in panels along the depth. Workers that need the same panels form a chain and pass them on, so the root
sends no element twice. A worker multiplies the first panels as they come. Then it takes the rest together, strip by
strip, so that each finished strip goes back while the next is computed.
"""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright import products, settings
from tilewright.backends import dlpack, registry
from tilewright.distributed import transfers
from tilewright.distributed.blocks import numeric_array
from tilewright.distributed.group import Deferred, Group
from tilewright.distributed.layout import Region
from tilewright.distributed.products import local, shares
from tilewright.distributed.products.local import Block
from tilewright.distributed.products.shares import Costs, RootedPlan
from tilewright.distributed.products.space import DEPTH, Face, Operand, Space, narrowed, split, strips
from tilewright.distributed.transfers import Transfer
from tilewright.machine import cores

_LINK_GBITS = "40"


def nominal_rate() -> float:
    """Of this rank, under its settings."""
    chosen = settings.current()
    threads = cores.threads_for(chosen) if chosen.device == "cpu" else 1
    return registry.named(chosen.device).nominal_flops * threads


def nominal_link() -> float:
    """In bytes a second."""
    text = os.environ.get("TILEWRIGHT_LINK_GBITS", "").strip() or _LINK_GBITS
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < math.inf:
        raise ValueError(f"TILEWRIGHT_LINK_GBITS must be a positive number, such as 10 or 2.5, not {text!r}")
    return float(text) * 1e9 / 8


def multiply(group: Group, a: Any, b: Any) -> Any:
    """`a @ b` on rank 0, and None on the others, whose arguments are ignored."""
    operands: list[NDArray[Any]] = []

    def describe() -> Any:
        if group.rank:
            return nominal_rate(), None, None
        operands.extend(
            x if getattr(x, "dtype", None) is np.dtype(object) else numeric_array("matmul", x) for x in (a, b)
        )
        return nominal_rate(), nominal_link(), Space.of(*(Operand(x.shape, x.dtype) for x in operands))

    rates, (link, *_), (space, *_) = zip(*group.agree("matmul from the root", describe), strict=True)
    plan = shares.plan(space, group.size, Costs(rates[0], min(rates[1:] or rates), link))
    c = _shared(group, plan, operands) if plan.panels else _alone(group, operands)
    foreign = [] if group.rank else [x for x in (a, b) if dlpack.is_foreign(x)]
    return dlpack.like(foreign[0], np.asarray(c)) if foreign else c


def _alone(group: Group, operands: list[NDArray[Any]]) -> Any:
    with group.moving("matmul") as deferred, local.clock.running():
        return deferred.run(products.matmul, *operands) if operands else None


def _shared(group: Group, plan: RootedPlan, operands: list[NDArray[Any]]) -> NDArray[Any] | None:
    space, blocks = plan.space, list[Block]()

    def allocate() -> None:
        if group.rank == 0:
            blocks.extend(Block(x, tuple(map(range, x.shape))) for x in operands)
            blocks.append(Block.empty(space.c.shadow(space.whole), space.c.dtype))
        elif group.rank < len(plan.boxes):
            box = plan.boxes[group.rank]
            blocks.extend(Block.empty(face.shadow(box), face.dtype) for face in (space.a, space.b))
            blocks.append(Block.empty(space.c.shadow(box), space.sums))

    group.agree("matmul", allocate)
    with group.moving("matmul") as deferred:
        if blocks:
            (_work if group.rank else _lead)(group, plan, deferred, *blocks)
    return None if group.rank else blocks[-1].values


def _lead(group: Group, plan: RootedPlan, deferred: Deferred, a: Block, b: Block, c: Block) -> None:
    space, (_, moving) = plan.space, _relay(group, plan, a, b)
    for rank, box in enumerate(plan.boxes[1:], 1):
        moving += [group.receive(c.at(space.c.shadow(strip)), rank) for strip in strips(box, plan.strips)]
    transfers.in_background()
    deferred.run(local.multiply, space, plan.boxes[0], a, b, c, False)
    transfers.wait(moving)


def _work(group: Group, plan: RootedPlan, deferred: Deferred, a: Block, b: Block, c: Block) -> None:
    space, box = plan.space, plan.boxes[group.rank]
    (arrivals, sends), depths = _relay(group, plan, a, b), split(box[DEPTH], plan.panels)
    transfers.in_background()
    for panel, depth in enumerate(depths[: plan.streamed]):
        transfers.wait(arrivals[panel])
        deferred.run(local.multiply, space, narrowed(box, DEPTH, depth), a, b, c, panel > 0)
    transfers.wait(transfer for panel in arrivals for transfer in panel)
    for strip in strips(narrowed(box, DEPTH, box[DEPTH][depths[plan.streamed].start :]), plan.strips):
        deferred.run(local.multiply, space, strip, a, b, c, plan.streamed > 0)
        sums = c.at(space.c.shadow(strip))
        result = deferred.run(np.asarray, sums, space.c.dtype)
        sends.append(group.send(np.empty(sums.shape, space.c.dtype) if result is None else result, 0))
        transfers.in_background()
    transfers.wait(sends)


def _relay(group: Group, plan: RootedPlan, a: Block, b: Block) -> tuple[list[list[Transfer]], list[Transfer]]:
    """Post this rank's part in the chains. Returns what it receives for each panel, and all that it sends."""
    links = [
        (face, block, source, target)
        for face, block in ((plan.space.a, a), (plan.space.b, b))
        for source, target in _links(plan, face)
        if group.rank in (source, target)
    ]
    arrivals: list[list[Transfer]] = []
    sends = []
    for depth in split(plan.space.whole[DEPTH], plan.panels):
        arrived: dict[int, Transfer] = {}
        for face, block, source, target in links:
            panel = block.at(face.shadow(narrowed(plan.boxes[target], DEPTH, depth)))
            if target == group.rank:
                arrived[id(block)] = group.receive(panel, source)
            else:
                sends.append(transfers.send(group.transport, panel, target, after=arrived.get(id(block))))
        arrivals.append(list(arrived.values()))
    return arrivals, sends


def _links(plan: RootedPlan, face: Face) -> Iterator[tuple[int, int]]:
    """Each worker gets an operand from the last before it that needs the same part, or else from the root."""
    holders: dict[Region, int] = {}
    for rank, box in enumerate(plan.boxes[1:], 1):
        yield holders.get(face.shadow(box), 0), rank
        holders[face.shadow(box)] = rank
