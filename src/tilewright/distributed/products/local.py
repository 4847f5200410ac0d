"""One rank's own arithmetic, by `tw.matmul` and `tw.gemm` under its settings."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tilewright import products
from tilewright.distributed import layout
from tilewright.distributed.layout import Region
from tilewright.distributed.products.space import Space, strips

# Where `gemm` cannot add in place, a temporary holds one of at most so many strips, of at least so many bytes.
_STRIPS, _STRIP_BYTES = 8, 1 << 16


@dataclass
class Clock:
    computed: float = 0  # seconds, since the start of the process

    @contextmanager
    def running(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.computed += time.perf_counter() - began


clock = Clock()


class Block(NamedTuple):
    """Part of an array, which is indexed as the whole is."""

    values: NDArray[Any]
    region: Region

    @classmethod
    def empty(cls, region: Region, dtype: np.dtype[Any]) -> Self:
        return cls(np.empty(layout.extent(region), dtype), region)

    def at(self, region: Region) -> NDArray[Any]:
        return self.values[layout.slices(region, self.region)]

    def holds(self, region: Region) -> bool:
        return layout.overlap(region, self.region) == region


def multiply(space: Space, box: Region, a: Block, b: Block, c: Block, adding: bool) -> None:
    """Store a box's sums in `c`, or add them to it."""

    def under(part: Region) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        return a.at(space.a.shadow(part)), b.at(space.b.shadow(part)), c.at(space.c.shadow(part))

    left, right, target = under(box)
    with clock.running():
        if not adding:
            products.matmul(left, right, target, dtype=target.dtype)
        elif target.dtype.char in "fd":
            products.gemm(left, right, target, beta=1)
        else:
            for left, right, target in map(under, strips(box, min(c.values.nbytes // _STRIP_BYTES + 1, _STRIPS))):
                target += products.matmul(left, right, dtype=target.dtype)
