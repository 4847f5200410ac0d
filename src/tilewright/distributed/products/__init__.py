"""Matrix products over ranks: of operands that the root holds, and of distributed arrays."""

from typing import Any

from tilewright.distributed.blocks import BlockedArray
from tilewright.distributed.groups import group_of
from tilewright.distributed.products import rooted, summa
from tilewright.measure import workloads
from tilewright.measure.events import call, in_call, profiles


def matmul(a: Any, b: Any, *, comm: Any = None) -> Any:
    """`a @ b`, with every rank's help. All ranks must call it together.

    Rank 0 passes arrays and gets the result. What the others pass is ignored, and they get None. If the operands are
    distributed arrays, every rank passes them, and the result is distributed too.
    """
    if profiles and not in_call():
        return call("distributed.matmul", workloads.product, matmul, (a, b), {"comm": comm})
    spread = [x for x in (a, b) if isinstance(x, BlockedArray)]
    if not spread:
        return rooted.multiply(group_of(comm), a, b)
    return summa.multiply(spread[0].group if comm is None else group_of(comm), a, b)
