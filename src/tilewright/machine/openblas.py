"""Find the threads of the OpenBLAS behind NumPy, so that other work can run on them."""

import contextlib
import ctypes
import functools
import itertools
import os
import struct
from dataclasses import dataclass

import numpy as np

_RUN = "gotoblas_pthread"
_OWN_THREADS = 1  # openblas_get_parallel: 0 is none, and 2 is OpenMP's
_SYMBOL_TABLE = 2  # ELF's SHT_SYMTAB


@dataclass(frozen=True)
class Threads:
    """The addresses of two C functions."""

    run: int  # (count, function, first, step) calls function(first + i * step) on each of count threads, and waits
    count: int  # () says how many threads there are


@functools.cache
def threads() -> Threads | None:
    """None if NumPy has another BLAS, or an OpenBLAS without threads of its own or the means to reach them."""
    numpy = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    for prefix, suffix in itertools.product(("scipy_", ""), ("64_", "")):
        parallel = getattr(numpy, f"{prefix}openblas_get_parallel{suffix}", None)
        if parallel and parallel() == _OWN_THREADS:
            count = _address(numpy, f"{prefix}openblas_get_num_threads{suffix}")
            run = _address(numpy, _RUN) or _unexported(_RUN, beside=count)
            return Threads(run, count) if run and count else None
    return None


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


def _unexported(name: str, beside: int) -> int:
    """Look in the ELF symbol table of the library that holds the address `beside`, as wheels from NumPy 2.5 require."""
    found = (ctypes.c_size_t * 4)()  # a Dl_info, which starts with the library's path and base address
    if not ctypes.pythonapi.dladdr(ctypes.c_void_p(beside), found):
        return 0
    with contextlib.suppress(OSError), open(ctypes.string_at(found[0]), "rb") as file:

        def read(start: int, size: int) -> bytes:
            return os.pread(file.fileno(), size, start)

        first_section, count = struct.unpack("=40xQ12xH2x", read(0, 64))
        sections = list(struct.iter_unpack("=4xI16xQQI20x", read(first_section, 64 * count)))
        for kind, start, size, names in sections:
            if kind == _SYMBOL_TABLE:
                wanted = read(*sections[names][1:3]).find(b"\0" + name.encode() + b"\0") + 1
                for name_start, offset in struct.iter_unpack("=I4xQ8x", read(start, size)):
                    if wanted and name_start == wanted:
                        return int(found[1] + offset)
    return 0
