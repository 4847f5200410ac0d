"""A hash table that Python fills and that generated code reads, on any thread and without a lock."""

import ctypes
import mmap
from collections.abc import Sequence

from tilewright.jit.flow import repeat
from tilewright.jit.symbols import shared_memory
from tilewright.jit.values import INDEX, Number, Pointer, Value, Variable, constant, select

MIX = 0x5851F42D4C957F2D  # Knuth's multiplier for 64 bits


class Table:
    """From keys of `words` numbers to addresses. A row holds the address and then the key, and 0 marks a free one."""

    def __init__(self, name: str, words: int, bits: int) -> None:
        self._row_words, self._bits, self._filled = 1 + words, bits, list[int]()
        memory = mmap.mmap(-1, 8 * self._row_words << bits, mmap.MAP_PRIVATE)  # untouched until it is used
        self._rows = (ctypes.c_int64 * self._row_words * 2**bits).from_buffer(memory)
        self._symbol = shared_memory(name, self._rows)

    def put(self, key: Sequence[int], address: int) -> None:
        """The caller must hold `compiler.lock`. A table that is half full takes no more, so every search ends."""
        digest = 0
        for word in key:
            digest = (digest + word) * MIX % 2**64
        index = digest >> (64 - self._bits)
        while self._rows[index][0] and self._rows[index][1:] != list(key):
            index = (index + 1) % len(self._rows)
        if 2 * len(self._filled) < len(self._rows):
            self._filled.append(index)
            self._rows[index][1:] = key
            self._rows[index][0] = address

    def clear(self) -> None:
        """The caller must hold `compiler.lock`."""
        while self._filled:
            self._rows[self._filled[-1]][0] = 0
            self._filled.pop()

    def get(self, *key: Number) -> Value:
        """Writes the search. It gives 0 for a key that is not there."""
        return self._search(key)[1]

    def write_put(self, key: Sequence[Number], address: Value) -> None:
        """As `put`, for a library without Python. The table must have room, and no other thread may be using it."""
        row, _ = self._search(key)
        for place, word in enumerate((address, *key)):
            row[place] = word

    def _row(self, index: Value) -> Pointer:
        return self._symbol.pointer.to(INDEX) + index * self._row_words

    def _search(self, key: Sequence[Number]) -> tuple[Pointer, Value]:
        """The key's row and its address, or else a free row and 0."""
        digest = constant(0)
        for word in key:
            digest = (digest + word) * MIX
        index, address = Variable(digest >> (64 - self._bits)), Variable(0)

        def holds_another_key() -> Value:
            row = self._row(index)
            found, differs = row.atomic_load(), constant(0)
            for place, word in enumerate(key, 1):
                differs = differs | (row[place] ^ word)
            address.set(select(differs == 0, found, 0))
            return (found != 0) & (differs != 0)

        with repeat(holds_another_key):
            index.set((index + 1) & (len(self._rows) - 1))
        return self._row(index), Value(address.ir)
