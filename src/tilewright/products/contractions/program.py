"""A contraction of any number of tensors, as a list of steps that each contract two."""

import ctypes
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends.cpu.formats import format_of
from tilewright.backends.cpu.tensors import driver
from tilewright.backends.cpu.tensors.planner import Box, Index, cheapest_box

Tensor = dict[str, int]  # the stride of each label whose axis is longer than 1


def tensor_of(labels: str, array: np.ndarray) -> Tensor:
    """A label that is repeated walks along the diagonal."""
    strides: Tensor = {}
    for label, length, stride in zip(labels, array.shape, array.strides, strict=True):
        if length > 1:
            strides[label] = strides.get(label, 0) + stride
    return strides


def outermost_first(tensor: Tensor) -> list[str]:
    return sorted(tensor, key=lambda label: -abs(tensor[label]))


class _Step(NamedTuple):
    left: int  # These two are places in the list of arrays, to which the step adds its result.
    right: int
    size: int
    address: int
    record: Any


class Program:
    """The steps for operands of one dtype and of fixed shapes and strides. Every length must be 1 or more."""

    def __init__(self, dtype: np.dtype, lengths: dict[str, int], operands: Sequence[Tensor]) -> None:
        self.dtype, self.lengths, self.one = dtype, lengths, np.ones((), dtype)
        self.tensors = [{}, *operands]  # The first is the number 1.
        self.waiting = list(range(1, len(self.tensors)))
        self.steps: list[_Step] = []
        self.cycles = self.flops = self.largest = 0

    def size(self, labels: Iterable[str]) -> int:
        return math.prod(self.lengths[label] for label in labels)

    def dense(self, labels: Sequence[str]) -> Tensor:
        """A tensor whose axes lie in this order."""
        strides = {label: self.dtype.itemsize * self.size(labels[at + 1 :]) for at, label in enumerate(labels)}
        return {label: stride for label, stride in strides.items() if self.lengths[label] > 1}

    def follow(self, path: Sequence[Sequence[int]], output: str, result: Tensor | None) -> Tensor:
        """Add the steps of a path from `einsum_path`. Without a `result`, choose how it lies, and return that."""
        for positions in path:
            first, *others = (self.waiting[position] for position in positions)
            self.waiting.append(self.waiting.pop(positions[0]))
            for other in others:
                first, other = (self._summed_alone(place, output) for place in (first, other))
                first = self._add_step(first, other, output, result if len(self.waiting) == 2 else None)
        return self.tensors[-1]

    def _needed(self, output: str, *without: int) -> set[str]:
        return set(output).union(*(self.tensors[place] for place in self.waiting if place not in without))

    def _summed_alone(self, place: int, output: str) -> int:
        """An axis that nothing else has is summed first, by a contraction with the number 1."""
        is_needed = self.tensors[place].keys() <= self._needed(output, place)
        return place if is_needed else self._add_step(place, 0, output, None)

    def _add_step(self, left: int, right: int, output: str, result: Tensor | None) -> int:
        a, b, needed = self.tensors[left], self.tensors[right], self._needed(output, left, right)
        self.waiting = [place for place in self.waiting if place not in (left, right)] + [len(self.tensors)]
        choices = [result] if result is not None else list(map(self.dense, self._orders(a, b, needed, output)))
        boxes = []
        for c in choices:
            boxes.append((self._box(a, b, c), c))
            if boxes[0][0].is_plain and len(self.waiting) == 1:
                break
        box, c = min(boxes, key=lambda pair: pair[0].cycles)
        record = box.record()
        self.steps.append(_Step(left, right, self.size(c), ctypes.addressof(record), record))
        self.tensors.append(c)
        self.cycles, self.flops = self.cycles + record.cycles, self.flops + 2 * self.size(a | b)
        self.largest = max(self.largest, self.size(c))
        return len(self.tensors) - 1

    def _orders(self, a: Tensor, b: Tensor, needed: set[str], output: str) -> Iterable[tuple[str, ...]]:
        """The layouts of a step's result that may need the least packing. The last step tries C order first."""
        small, large = (outermost_first(tensor) for tensor in sorted((b, a), key=self.size))
        new, stack = [x for x in small if x not in large], [x for x in large if x in small]
        summed = max((at for at, label in enumerate(large) if label not in needed), default=len(large))
        orders = [list(output)] * (len(self.waiting) == 1)
        orders += [large[:summed] + new + large[summed:], stack + [x for x in large if x not in small] + new]
        return dict.fromkeys(tuple(x for x in order if x in needed and self.lengths[x] > 1) for order in orders)

    def _box(self, a: Tensor, b: Tensor, c: Tensor) -> Box:
        def group(label: str) -> int:
            if label not in c:
                return driver.K
            return driver.N if label not in a else driver.STACK if label in b else driver.M

        indices = [Index((a.get(x, 0), b.get(x, 0), c.get(x, 0)), self.lengths[x], group(x)) for x in a | b]
        return cheapest_box(format_of(self.dtype.char), indices)

    def run(self, operands: Sequence[np.ndarray], result: np.ndarray) -> bool:
        """Says False if it met a floating-point error, after which NumPy should do the work again and report it."""
        arrays: list[Any] = [self.one, *operands]
        contract, last = driver.entry(), self.steps[-1]
        for step in self.steps:
            arrays.append(result if step is last else np.empty(step.size, self.dtype))
            flags = contract(step.address, (arrays[step.left], arrays[step.right], arrays[-1]))
            if flags & driver.FAILED or (flags & driver.UNDERFLOW and np.geterr()["under"] != "ignore"):
                return False
            arrays[step.left], arrays[step.right], arrays[0] = None, None, self.one
        return True
