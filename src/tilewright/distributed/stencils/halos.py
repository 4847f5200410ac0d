"""Fill the windows of a rank's rim, from its own block and from those of any others that they reach."""

import functools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.backends.offload.streaming import Index
from tilewright.distributed.group import Group
from tilewright.distributed.layout import extent, slices
from tilewright.distributed.stencils.parts import Cuts
from tilewright.distributed.transfers import Transfer

Array = NDArray[Any]


class Halos:
    """One rank's share in an exchange. Both ends list the pieces between them in the same order."""

    def __init__(self, cuts: Cuts, rank: int) -> None:
        self.inner, *self.rim = cuts.parts(rank)
        block = self.inner.window
        self._own: list[tuple[int, Index, Index]] = []  # the window's number, where in it, and where in the block
        self._incoming: list[tuple[int, Index, int]] = []  # the window's number, where in it, and from whom
        for number, part in enumerate(self.rim):
            for owner, piece, window in cuts.sources(part.window):
                if owner == rank:
                    self._own.append((number, slices(piece, window), slices(piece, block)))
                else:
                    self._incoming.append((number, slices(piece, window), owner))
        neighbours = {owner for owner, _, _ in cuts.sources(cuts.window(block))} - {rank}
        self._outgoing = [
            (slices(piece, block), peer)
            for peer in sorted(neighbours)
            for part in cuts.parts(peer)[1:]
            for owner, piece, _ in cuts.sources(part.window)
            if owner == rank
        ]

    def start(
        self, group: Group, blocks: Sequence[Array], travelling: Container[int]
    ) -> tuple[list[list[Array]], list[Transfer]]:
        """For each part of the rim, a window onto each array; and the transfers after which they are full.

        Only the arrays numbered in `travelling` get their halos. The blocks may be written as soon as this returns.
        """
        windows: list[list[Array]] = [[] for _ in self.rim]
        moving: list[Transfer] = []
        for place, block in enumerate(blocks):
            for arrays, part in zip(windows, self.rim, strict=True):
                arrays.append((np.empty if place in travelling else np.zeros)(extent(part.window), block.dtype))
            if place in travelling:
                moving += [group.send(block[index].copy(), peer) for index, peer in self._outgoing]
                moving += [group.receive(windows[number][place][index], peer) for number, index, peer in self._incoming]
            for number, index, source in self._own:
                windows[number][place][index] = block[source]
        return windows, moving


halos_of = functools.lru_cache(256)(Halos)
