"""The gufuncs of linear algebra, and one call of an inner loop as the kernels see it."""

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.backends.cpu.blas.blocks import Block
from tilewright.backends.cpu.kernels import Request
from tilewright.jit import Number, Record, Value, loop

LANE_SIDE = 16  # Matrices with no longer side run one to a lane.


class Gufunc(NamedTuple):
    function: str  # the public one that it serves
    kernel: str  # its name in both `lanes` and `blocked`
    inputs: tuple[str, ...]  # the core axes of each operand
    outputs: tuple[str, ...]


# All but the last have NumPy's names and signatures. NumPy's QR takes two calls, of which the first overwrites its
# input with R and the reflectors, and gives their factors tau. Our own takes one, and its Q may have no columns.
GUFUNCS = {
    "solve": Gufunc("solve", "solve", ("mm", "mn"), ("mn",)),
    "solve1": Gufunc("solve", "solve", ("mm", "m"), ("m",)),
    "inv": Gufunc("inv", "inv", ("mm",), ("mm",)),
    "det": Gufunc("det", "det", ("mm",), ("",)),
    "slogdet": Gufunc("slogdet", "slogdet", ("mm",), ("", "")),
    "cholesky_lo": Gufunc("cholesky", "cholesky", ("mm",), ("mm",)),
    "cholesky_up": Gufunc("cholesky", "cholesky", ("mm",), ("mm",)),
    "qr_r_raw": Gufunc("qr", "reflectors", ("mn",), ("p",)),
    "qr_reduced": Gufunc("qr", "form_q", ("mn", "k"), ("mk",)),
    "qr_complete": Gufunc("qr", "form_q", ("mn", "n"), ("mm",)),
    "qr": Gufunc("qr", "qr", ("mn",), ("mk", "pn")),
}


class Operand(Record):
    """A stack of matrices. A vector is one column, and a number has one row too."""

    first: Block
    step: Value  # from one matrix to the next

    def block(self, number: Number) -> Block:
        block = self.first.private()
        block.matrix.data = self.first.matrix.data + self.step * number
        return block


class Call(Record):
    """The operands come in the gufunc's order. If it has only two, `c` is `b` again."""

    count: Value
    a: Operand
    b: Operand
    c: Operand
    request: Request
    share: Value  # the matrices in a task
    has_trouble: Value  # whether a matrix was singular or not positive definite, or its `det` overflowed


def indices(stop: Number, start: Number = 0) -> Iterator[Number]:
    """For a `for` statement, which this unrolls if Python knows both ends, and otherwise makes a run-time loop."""
    if isinstance(stop, int) and isinstance(start, int):
        yield from range(start, stop)
    else:
        with loop(stop, start) as index:
            yield index
