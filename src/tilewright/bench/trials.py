"""What `bench` and `check` share when they measure a product: its sizes, its arrays, and the test of its result."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.machine.memory_budget import require_memory
from tilewright.measure.verification import verify
from tilewright.products import matmul

BEYOND_ROUNDING = "the product's error is more than rounding can explain"


@dataclass(frozen=True)
class Case:
    """An m x k matrix times a k x n matrix."""

    m: int
    n: int
    k: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.m}x{self.k} @ {self.k}x{self.n} {self.dtype}"

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def gflops(self, seconds: float) -> float:
        return self.operations / seconds / 1e9

    def operands(self) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal data. Refuses at once a case that cannot fit in memory with two results."""
        require_memory((self.m * self.k + self.k * self.n + 2 * self.m * self.n) * np.dtype(self.dtype).itemsize, self)
        random = np.random.default_rng()
        a, b = (random.standard_normal(shape, np.dtype(self.dtype)) for shape in ((self.m, self.k), (self.k, self.n)))
        return a, b


class Trial(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray) -> "Trial":
        """The result starts as NaNs, so that a product which writes nothing cannot pass."""
        return cls(a, b, np.full((len(a), b.shape[1]), np.nan, a.dtype))

    def run(self) -> None:
        matmul(*self)

    def is_right(self, c: np.ndarray) -> bool:
        return verify(self.a, self.b, c)
