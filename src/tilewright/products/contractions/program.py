"""Turn pairs of tensors into a chain of planned steps, and choose how the results between them lie in memory."""

import ctypes
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilewright.backends.cpu.formats import format_of
from tilewright.backends.cpu.tensors import chains
from tilewright.backends.cpu.tensors.driver import STACK, K, M, N
from tilewright.backends.cpu.tensors.planner import LONG_RUN, Box, Index, cheapest_box
from tilewright.jit.system import UNDERFLOW
from tilewright.products.contractions.paths import ONE, Pair

SLICE_BYTES = 96 << 10  # of a slice's largest tensor, so that several fit the L2 cache together
_LEAST_SLICES = 8  # Fewer would not share out evenly.
_KEPT_BYTES = 16 << 20  # A larger workspace is allocated for each call, instead of staying with the thread.
_PART = "+"  # the label that numbers the parts of a deep sum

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


def dense(labels: Sequence[str], lengths: dict[str, int], size: int) -> Tensor:
    """A tensor whose axes lie in this order."""
    return {x: size * math.prod(lengths[y] for y in labels[at + 1 :]) for at, x in enumerate(labels) if lengths[x] > 1}


class Program:
    """For operands of one dtype and of fixed shapes and strides. Every length must be 1 or more."""

    def __init__(
        self,
        dtype: np.dtype,
        lengths: dict[str, int],
        operands: Sequence[Tensor],
        pairs: Sequence[Pair],
        output: str,
        result: Tensor | None,
    ) -> None:
        """Without a `result`, it chooses how that lies."""
        self._dtype, self._lengths, self._one = dtype, dict(lengths), np.ones((), dtype)
        self._tensors, self._steps = [{}, *operands], list[tuple[Any, int, int]]()
        labels = [*map(frozenset, self._tensors), *(pair.kept for pair in pairs)]
        self.flops = sum(2 * self._size(labels[left] | labels[right]) for left, right, _ in pairs)
        self.largest = max(self._size(pair.kept) for pair in pairs)

        sliced, extent = self._slicing(labels, output, result) if len(pairs) > 1 else ("", 1)
        if sliced:
            result = result or dense(sliced + output.replace(sliced, ""), lengths, dtype.itemsize)
            self._lengths[sliced] = extent
        places = list(range(len(self._tensors)))  # of the paths' tensors among ours
        for number, (left, right, kept) in enumerate(pairs, 1):
            a, b, is_last = self._tensors[places[left]], self._tensors[places[right]], number == len(pairs)
            choices = [result] if is_last and result is not None else self._layouts(a, b, kept, output * is_last)
            places.append(self._add_step(places[left], places[right], choices, may_split=not sliced))
        self.result = self._tensors[-1]
        self._chain = self._link(len(operands), sliced, lengths.get(sliced, 1), extent)
        self._address, self.cycles = ctypes.addressof(self._chain), self._chain.cycles

    def run(self, operands: Sequence[np.ndarray], result: np.ndarray, minds_underflow: bool) -> bool:
        """Says False if it met a floating-point error, after which NumPy should do the work again and report it."""
        workspace = np.empty(self._own_bytes, np.uint8) if self._own_bytes else self._one
        flags = chains.entry()(self._address, (self._one, *operands, result, workspace))
        if flags & UNDERFLOW and (minds_underflow or np.geterr()["under"] != "ignore"):
            return False
        return not flags & chains.FAILED

    def _size(self, labels: Iterable[str]) -> int:
        return math.prod(self._lengths[label] for label in labels)

    def _slicing(self, labels: list[frozenset[str]], output: str, result: Tensor | None) -> tuple[str, int]:
        """A label of the result that every large tensor has in long runs, and how much of it one slice takes."""
        most = SLICE_BYTES // self._dtype.itemsize
        large = [each for each in labels if self._size(each) > most]
        for label in output:
            length = self._lengths[label]
            face = max(map(self._size, labels)) // length
            if not 0 < face <= 4 * most:
                continue
            extent = max(most // face, 2)
            runs = [abs(tensor[label]) * extent for tensor in (*self._tensors, result or {}) if label in tensor]
            if length >= _LEAST_SLICES * extent and all(label in each for each in large) and min(runs) >= LONG_RUN:
                return label, extent
        return "", 1

    def _layouts(self, a: Tensor, b: Tensor, kept: frozenset[str], first: str) -> list[Tensor]:
        """Those of a step's result that may need the least packing."""
        small, large = (outermost_first(tensor) for tensor in sorted((b, a), key=self._size))
        new, stack = [x for x in small if x not in large], [x for x in large if x in small]
        summed = max((at for at, label in enumerate(large) if label not in kept), default=len(large))
        orders = [list(first)] * bool(first)
        orders += [large[:summed] + new + large[summed:], stack + [x for x in large if x not in small] + new]
        distinct = dict.fromkeys(tuple(x for x in order if x in kept) for order in orders)
        return [dense(order, self._lengths, self._dtype.itemsize) for order in distinct]

    def _box(self, a: Tensor, b: Tensor, c: Tensor) -> Box:
        groups = {x: K if x not in c else N if x not in a else STACK if x in b else M for x in a | b}
        indices = [Index((a.get(x, 0), b.get(x, 0), c.get(x, 0)), self._lengths[x], groups[x]) for x in groups]
        return cheapest_box(format_of(self._dtype.char), indices)

    def _add_step(self, left: int, right: int, choices: list[Tensor], may_split: bool) -> int:
        """Returns the place of its result. A deep sum is split into parts for the threads, which a second step adds."""
        a, b = self._tensors[left], self._tensors[right]
        box, c = self._box(a, b, choices[0]), choices[0]
        for other in choices[1:] if not box.is_plain else ():
            if (rival := self._box(a, b, other)).cycles < box.cycles:
                box, c = rival, other
        if (
            box.inner[2] == M and box.sides[N] > 1 and not box.is_interleaved
        ):  # The engine is at its best when C lies by rows.
            box, a, b, left, right = box.transposed(), b, a, right, left
        if may_split and box.parts() > 1:
            own = dense(outermost_first(c), self._lengths, self._dtype.itemsize)
            if (split := box if own == c else self._box(a, b, own)).parts() > 1:
                self._lengths[label := f"{_PART}{len(self._steps)}"] = split.parts()
                self._tensors.append(own | {label: self._size(own) * self._dtype.itemsize})
                self._steps.append((split.record(split.parts()), left, right))
                return self._add_step(len(self._tensors) - 1, ONE, [c], may_split=False)
        self._tensors.append(c)
        self._steps.append((box.record(1), left, right))
        return len(self._tensors) - 1

    def _link(self, operands: int, sliced: str, length: int, extent: int) -> Any:
        """The `Chain.layout`. Each result takes the lowest place in the workspace that is free while it is needed."""
        places = {number: (number, 0, self._tensors[number].get(sliced, 0)) for number in range(operands + 1)}
        chain = chains.Chain.layout(count=len(self._steps), length=length, extent=extent, workspace_item=operands + 2)
        chain.memory, size = (chains.Step.layout * len(self._steps))(), 0  # The attribute keeps it alive.
        live: dict[int, range] = {}
        for number, step, (record, left, right) in zip(itertools.count(operands + 1), chain.memory, self._steps):
            if number == len(self._tensors) - 1:
                places[number] = operands + 1, 0, self.result.get(sliced, 0)
            else:
                start, needed = 0, -(-self._size(self._tensors[number]) * self._dtype.itemsize // 64) * 64
                for taken in sorted(live.values(), key=lambda span: span.start):
                    start = taken.stop if start + needed > taken.start else start
                places[number], live[number] = (chain.workspace_item, start, 0), range(start, start + needed)
                size = max(size, start + needed)
            step.contraction, step.a, step.b, step.c = (
                ctypes.addressof(record),
                places[left],
                places[right],
                places[number],
            )
            live = {each: span for each, span in live.items() if each not in (left, right)}
        self._own_bytes = size if size > _KEPT_BYTES and not sliced else 0
        chain.steps, chain.workspace = ctypes.addressof(chain.memory), size - self._own_bytes
        chain.cycles = min(sum(record.cycles for record, _, _ in self._steps) * length // extent, 2**60)
        return chain
