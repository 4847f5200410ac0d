"""`tw.explain`: how a product, a solve or a stencil call runs, and why.

Nothing here plans. A call goes through its real checks and its real back end, with `stand_ins` for the arrays that it
would write, and the other modules put into words what was launched.
"""

from typing import Any

from tilewright import linalg
from tilewright.explanation import products, solvers, stencils
from tilewright.explanation.report import Explanation
from tilewright.stencils.stencil import Stencil


def explain(*call: Any, **keywords: Any) -> Explanation:
    """The plan for `tw.matmul(a, b)`, `step(x, y)` or `heat.iterate(u, steps=100)`, under the current settings.

        print(tw.explain(a, b))
        print(tw.explain(tw.linalg.solve, a, b))
        print(tw.explain(step, x, y))
        print(tw.explain(heat, u, steps=100))

    The other arguments are those of the call, and bad ones raise what it would. No array is changed. The guard judges
    the data as it goes, so a product is computed once, into memory of its own.
    """
    if call and isinstance(call[0], Stencil):
        return stencils.explain(call[0], call[1:], keywords)
    if call and getattr(call[0], "__module__", None) == linalg.__name__:
        return solvers.explain(*call, **keywords)
    if call and callable(call[0]):
        name = getattr(call[0], "__name__", type(call[0]).__name__)
        raise TypeError(
            f"explain takes two operands, or a function of tw.linalg or under @tw.stencil and its arguments, not {name}"
        )
    return products.explain(*call, **keywords)
