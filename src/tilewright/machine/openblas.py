"""Find the thread pools of the copies of OpenBLAS in this process. NumPy's and SciPy's wheels each bring one.

What we need is not exported, so it comes from each library's ELF symbol table. A stripped library has none to offer.
"""

import contextlib
import ctypes
import functools
import os
import re
import struct
from dataclasses import dataclass

SPINNING = (0, 4)  # the state of a thread with no work in its queue that is not yet asleep (blas_server.c)
_SYMBOLS = ("gotoblas_pthread", "blas_num_threads", "thread_status")
_SYMBOL_TABLE = 2  # ELF's SHT_SYMTAB


@dataclass(frozen=True)
class Pool:
    """Addresses in one library."""

    run: int  # run(count, function, first, step) calls function(first + i * step) on count threads, and waits
    size: int  # an int: the threads, counting the caller
    state: int  # two words, of the first helper


def pools() -> list[Pool]:
    libraries = []
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as mappings:
        for line in mappings:
            if b"openblas" in line.rpartition(b"/")[2]:
                addresses, _, offset, _, _, path = line.rstrip(b"\n").split(maxsplit=5)
                if int(offset, 16) == 0:
                    libraries.append((os.fsdecode(path), int(addresses.partition(b"-")[0], 16)))
    return [pool for library in libraries if (pool := _pool(*library))]


@functools.cache
def _pool(path: str, base: int) -> Pool | None:
    try:
        ctypes.CDLL(path, os.RTLD_NOLOAD)  # from now on it cannot be unloaded
        offsets = _symbols(path)
        return Pool(*(base + offsets[name] for name in _SYMBOLS))
    except (OSError, KeyError):
        return None


def _symbols(path: str) -> dict[str, int]:
    """The offsets of those of `_SYMBOLS` that the library has."""
    with open(path, "rb") as file:

        def read(start: int, size: int) -> bytes:
            return os.pread(file.fileno(), size, start)

        first_section, count = struct.unpack("=40xQ12xH2x", read(0, 64))
        sections = list(struct.iter_unpack("=4xI16xQQI20x", read(first_section, 64 * count)))
        for kind, start, size, link in sections:
            if kind == _SYMBOL_TABLE:
                names, offsets = read(*sections[link][1:3]), dict(struct.iter_unpack("=I4xQ8x", read(start, size)))
                # A name may be stored as the tail of a longer one.
                places = [(name, hit.start()) for name in _SYMBOLS for hit in re.finditer(f"{name}\0".encode(), names)]
                return {name: offsets[place] for name, place in places if place in offsets}
    return {}
