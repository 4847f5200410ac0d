"""The shared libraries in this process, and the slots through which each calls the functions of others.

The structures are those of the ELF standard for 64 bits (elf.h), and of the C library's list of what it has loaded
(link.h).
"""

import ctypes
import functools
import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_NEEDED, _STRINGS, _SYMBOLS, _STRINGS_BYTES = 1, 5, 6, 10  # tags in a dynamic section
_RELOCATIONS = ((7, 8), (23, 2))  # the tags of the address and the bytes of the general ones, and of those for calls
_RELOCATION = np.dtype([("offset", "u8"), ("type", "u4"), ("symbol", "u4"), ("addend", "i8")])
_SYMBOL_BYTES = 24
_READ_ONLY_AFTER_RELOCATION = 0x6474E552  # the type of the segment PT_GNU_RELRO
_ASK_FOR_LINK_MAP = 2

_libc = ctypes.PyDLL(None, use_errno=True)
_libc.dlopen.restype = _libc.dlsym.restype = ctypes.c_void_p


class _LinkMap(ctypes.Structure):
    _fields_ = (
        ("base", ctypes.c_size_t),
        ("path", ctypes.c_char_p),
        ("dynamic", ctypes.POINTER(ctypes.c_size_t)),
        ("next", ctypes.c_void_p),
    )


class Slot(NamedTuple):
    """A word in a library that holds the address of a function."""

    library: "Library"
    address: int
    symbol: bytes

    def read(self) -> int:
        return ctypes.c_size_t.from_address(self.address).value

    def write(self, function: int) -> None:
        """Where the system refuses to let it be written, it stays as it is."""
        page = ctypes.c_void_p(self.address & -mmap.PAGESIZE)
        is_protected = page.value in self.library.protected_pages
        if not is_protected or _libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE) == 0:
            ctypes.c_size_t.from_address(self.address).value = function
        if is_protected:
            _libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ)


class Library:
    """It stays loaded while this object lives."""

    def __init__(self, handle: int) -> None:
        self._handle, found = ctypes.c_void_p(handle), ctypes.POINTER(_LinkMap)()
        _libc.dlinfo(self._handle, _ASK_FOR_LINK_MAP, ctypes.byref(found))
        self._map = found.contents
        self.base: int = self._map.base
        self.name: bytes = os.path.basename(self._map.path)

    def release(self) -> None:
        """Let its owner unload it. The object must not be used afterwards."""
        _libc.dlclose(self._handle)

    def function(self, symbol: bytes) -> int:
        """The address of a function in this library or in one that it needs, or 0."""
        return int(_libc.dlsym(self._handle, symbol) or 0)

    def and_later(self) -> list["Library"]:
        """This library and those that were loaded after it, each as an object of its own."""
        paths, entry = [self._map.path], self._map
        while entry.next:
            entry = _LinkMap.from_address(entry.next)
            paths.append(entry.path)
        return [library for path in paths if path and (library := loaded(path))]

    @functools.cached_property
    def _tags(self) -> list[tuple[int, int]]:
        tags, dynamic = list[tuple[int, int]](), self._map.dynamic
        while tag := dynamic[2 * len(tags)]:
            tags.append((tag, dynamic[2 * len(tags) + 1]))
        return tags

    def _table(self, tag: int) -> int:
        """Most loaders have already added the base to these addresses."""
        address = dict(self._tags).get(tag, 0)
        return address if address >= self.base else address + self.base

    def needs(self) -> list[bytes]:
        strings = self._table(_STRINGS)
        return [ctypes.string_at(strings + offset) for tag, offset in self._tags if tag == _NEEDED]

    def slots(self) -> Iterator[Slot]:
        """Each word that the loader has filled in with the address of a symbol."""
        sizes, symbols = dict(self._tags), self._table(_SYMBOLS)
        strings = ctypes.string_at(self._table(_STRINGS), sizes[_STRINGS_BYTES])
        for table, size in _RELOCATIONS:
            entries = np.frombuffer(ctypes.string_at(self._table(table), sizes.get(size, 0)), _RELOCATION)
            if len(entries := entries[entries["symbol"] != 0]):
                table_bytes = ctypes.string_at(symbols, _SYMBOL_BYTES * (int(entries["symbol"].max()) + 1))
                starts = np.frombuffer(table_bytes, "u4")[:: _SYMBOL_BYTES // 4][entries["symbol"]]
                for offset, start in zip(entries["offset"].tolist(), starts.tolist(), strict=True):
                    yield Slot(self, self.base + offset, strings[start : strings.index(0, start)])

    @functools.cached_property
    def protected_pages(self) -> range:
        """Those that the loader has made read-only. The file's header lies at the library's base."""
        first, entry_bytes, count = struct.unpack_from("32xQ14xHH", ctypes.string_at(self.base, 64))
        for number in range(count):
            entry = ctypes.string_at(self.base + first + number * entry_bytes, entry_bytes)
            kind, start, size = struct.unpack_from("I12xQ16xQ", entry)
            if kind == _READ_ONLY_AFTER_RELOCATION:
                return range((self.base + start) & -mmap.PAGESIZE, (self.base + start + size) & -mmap.PAGESIZE)
        return range(0)


def loaded(path: bytes | None) -> Library | None:
    """The library with this path if it is loaded, or for None the program itself."""
    handle = _libc.dlopen(path, os.RTLD_NOLOAD | os.RTLD_LAZY)
    return Library(handle) if handle else None
