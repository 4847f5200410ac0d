"""A way past `accelerate()`, for the checks and the peers that must not run on tilewright's own kernels."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

key = ctypes.c_uint()  # under which the C library keeps, for each thread, how many `originals` blocks it is in

_libc = ctypes.PyDLL(None)
_libc.pthread_getspecific.restype = ctypes.c_size_t
_libc.pthread_key_create(ctypes.byref(key), None)


@contextmanager
def originals() -> Iterator[None]:
    """During the block, this thread's `dot`, `einsum` and calls of BLAS and LAPACK are not redirected."""
    depth = _libc.pthread_getspecific(key)
    try:
        _libc.pthread_setspecific(key, ctypes.c_size_t(depth + 1))
        yield
    finally:
        _libc.pthread_setspecific(key, ctypes.c_size_t(depth))
