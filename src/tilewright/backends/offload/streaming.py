"""Products and stencils of host arrays on a device whose memory need not hold them.

A product is cut into blocks along the stack, m, n and k. While the device multiplies one pair of blocks, the host
sends the next pair and fetches the last finished block of the result, so the device holds two of each.

A stencil's grids are cut into slabs of rows, each with the halo that its loads reach.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.measure.events import note_bytes, phase, profiles
from tilewright.measure.launches import announce

Anything = TypeVar("Anything")
Buffer = TypeVar("Buffer")
Shape = tuple[int, ...]
Index = tuple[slice, ...]

# Two blocks of each array, and room for a third in the form that the kernel wants.
COPIES = 3


class Device(Protocol[Buffer]):
    """What a back end supplies. A copy is complete when it returns, and does not wait for a running product."""

    def empty(self, shape: Shape) -> Buffer: ...

    def upload(self, block: NDArray[Any]) -> Buffer: ...

    def download(self, buffer: Buffer, block: NDArray[Any]) -> None: ...

    def start(self, a: Buffer, b: Buffer, c: Buffer, alpha: complex, beta: complex) -> None:
        """Begin c = alpha * a @ b + beta * c, broadcasting the stacks. With beta = 0, c holds rubbish."""

    def wait(self) -> None:
        """Return when the product last started is complete."""


class _Marked:
    """A device whose work is marked as phases. Each has the time that the caller spent on it, so they add up."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    @phase("copy_in")
    def empty(self, *arguments: Any) -> Any:
        return self._device.empty(*arguments)

    @phase("kernel")
    def start(self, *arguments: Any) -> Any:
        return self._device.start(*arguments)

    @phase("kernel")
    def wait(self) -> None:
        self._device.wait()

    @phase("copy_in")
    def upload(self, array: NDArray[Any]) -> Any:
        note_bytes("copy_in", array.nbytes)
        return self._device.upload(array)

    @phase("copy_out")
    def download(self, *arguments: Any) -> None:
        note_bytes("copy_out", arguments[-1].nbytes)
        self._device.download(*arguments)


def marked(device: Anything) -> Anything:
    """A `Device` or a stencil's `Sweeper`, which tells any open profile what it does."""
    return cast(Anything, _Marked(device)) if profiles else device


def footprint(block: Shape, a: Shape, b: Shape) -> int:
    """How many elements the device holds for blocks of (*stack, m, n, k) from operands of these shapes."""
    *stack, m, n, k = block
    matrices = math.prod(stack)
    a_matrices, b_matrices = (matrices if math.prod(shape[:-2]) > 1 else 1 for shape in (a, b))
    return COPIES * (a_matrices * m * k + b_matrices * k * n + matrices * m * n)


def plan_block(a: Shape, b: Shape, c: Shape, budget: int) -> Shape:
    """The block, as (*stack, m, n, k), whose footprint is within `budget` elements.

    Cutting the stack costs least traffic, so it goes first. After that the blocks are kept near to cubes, which do
    the most arithmetic for each element copied.
    """
    block = [max(length, 1) for length in (*c, a[-1])]
    while footprint(tuple(block), a, b) > budget:
        stack = [axis for axis, length in enumerate(block[:-3]) if length > 1]
        axis = stack[0] if stack else max((-3, -2, -1), key=block.__getitem__)
        if block[axis] == 1:
            raise MemoryError(f"the device has room for {budget} elements, too few for any block of a product")
        block[axis] = (block[axis] + 1) // 2
    return tuple(block)


def cut(shape: Shape, block: Shape) -> Iterator[Index]:
    """The blocks that cover `shape`, in C order."""
    starts = (range(0, length, step) for length, step in zip(shape, block, strict=True))
    for corner in itertools.product(*starts):
        yield tuple(slice(start, start + step) for start, step in zip(corner, block, strict=True))


def pieces(shape: Shape, elements: int) -> Iterator[Index]:
    """Blocks of at most so many elements that cover `shape`, each of them contiguous in C order."""
    return cut(shape, tuple(max(1, elements // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(shape))))


def multiply(
    device: Device[Buffer],
    a: NDArray[Any],
    b: NDArray[Any],
    c: NDArray[Any],
    alpha: complex,
    beta: complex,
    block: Shape,
) -> None:
    """c = alpha * a @ b + beta * c for matrices, or for stacks of them that broadcast to c's."""
    if alpha == 0:
        a, b = a[..., :0], b[..., :0, :]
    a, b = (x.copy() if np.may_share_memory(x, c) else x for x in (a, b))
    announce("block", block)
    device = marked(device)
    a_blocks, b_blocks = _Operand(device, a), _Operand(device, b)
    running: tuple[Buffer, ...] = ()
    finished: list[tuple[Buffer, NDArray[Any]]] = []
    try:
        for *stack, rows, columns in cut(c.shape, block[:-1]):
            target = c[(*stack, rows, columns)]
            result = device.upload(target) if beta != 0 else device.empty(target.shape)
            for (depth,) in cut((max(a.shape[-1], 1),), block[-1:]):
                following = a_blocks.get(stack, rows, depth), b_blocks.get(stack, depth, columns), result
                device.wait()
                running = following  # Only now may the last product's buffers be freed.
                device.start(*running, alpha, beta if depth.start == 0 else 1)
                if finished:
                    device.download(*finished.pop())
            finished.append((result, target))
    finally:
        device.wait()
    if finished:
        device.download(*finished.pop())


class _Operand(Generic[Buffer]):
    """Uploads an operand's blocks, but not the same one twice running."""

    def __init__(self, device: Device[Buffer], array: NDArray[Any]) -> None:
        self.device, self.array = device, array
        self.index: Index | None = None

    def get(self, stack: list[slice], rows: slice, columns: slice) -> Buffer:
        lengths = self.array.shape[:-2]
        parts = zip(stack[len(stack) - len(lengths) :], lengths, strict=True)
        index = (*(part if length > 1 else slice(None) for part, length in parts), rows, columns)
        if index != self.index:
            self.buffer, self.index = self.device.upload(self.array[index]), index
        return self.buffer


class Slab(NamedTuple):
    """Rows of a grid that can be swept as a grid of their own, under the same border mode."""

    held: range  # with the halo, which leaves the grid only where it wraps
    updated: range  # counted from the first that is held

    def of(self, grid: NDArray[Any]) -> NDArray[Any]:
        if 0 <= self.held.start and self.held.stop <= len(grid):
            return grid[self.held.start : self.held.stop]
        return grid[np.arange(self.held.start, self.held.stop) % len(grid)]


def slabs(length: int, updated: range, halo: int, wraps: bool, budget: int) -> list[Slab]:
    """Cover the updated rows of a grid with slabs that hold at most `budget` rows each.

    `halo` is the longer of the two reaches, since a load that is reflected at a border lands on the other side.
    """
    if length <= budget:
        return [Slab(range(length), updated)]
    if (step := budget - 2 * halo) < 1:
        raise MemoryError(f"the device has room for {budget} rows of the grids, and a sweep needs {2 * halo + 1}")
    found = []
    for start in updated[::step]:
        stop = min(start + step, updated.stop)
        held = range(start - halo, stop + halo) if wraps else range(max(start - halo, 0), min(stop + halo, length))
        found.append(Slab(held, range(start - held.start, stop - held.start)))
    return found
