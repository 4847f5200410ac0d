"""The cores that this process may use, even after an OpenMP runtime has pinned its first thread.

Asked to bind its threads, a runtime divides the process's cores into *places*, and pins the first thread to the first
place. Every thread and process started from there inherits that mask. The places still list all the cores, so what
tilewright starts is given those. The first thread keeps the binding that the user asked for.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_RUNTIME_PATH = r"/.*/lib(?:gomp|omp|iomp5)\b.*"  # GNU's, LLVM's and Intel's, also as wheels rename them

MASK_BYTES = 1024
# A `cpu_set_t` with the latest answer of `allowed`, for native code. It is empty unless OpenMP was asked to bind.
native_mask = ctypes.create_string_buffer(MASK_BYTES)


def allowed() -> set[int]:
    """The first thread's affinity mask, as it was before any OpenMP runtime narrowed it."""
    if not _binding_is_requested():
        return set(os.sched_getaffinity(os.getpid()))
    cores = _widened(os.getpid())
    native_mask.raw = sum(1 << core for core in cores).to_bytes(MASK_BYTES, "little")
    return cores


def unpin() -> None:
    """If OpenMP has pinned the calling thread, let it run on all the places. Any other pinning stays."""
    if _binding_is_requested():
        os.sched_setaffinity(0, _widened(0))


@contextmanager
def unpinned() -> Iterator[None]:
    """Threads and processes that start in this block do not inherit OpenMP's pinning."""
    before = os.sched_getaffinity(0)
    unpin()
    try:
        yield
    finally:
        if _binding_is_requested():
            os.sched_setaffinity(0, before)


os.register_at_fork(after_in_child=unpin)  # Otherwise all the workers of a forked pool would share one core.


def _binding_is_requested() -> bool:
    return any(name in os.environ for name in _BINDING_VARIABLES)


def _widened(thread: int) -> set[int]:
    """A thread's mask, with all the places of each runtime whose first place it is."""
    runtimes = list(_places_of_each_runtime())  # This comes first, because LLVM's runtime binds when it is first asked.
    mask = set(os.sched_getaffinity(thread))
    return mask.union(*(place for places in runtimes if places[:1] == [mask] for place in places))


def _places_of_each_runtime() -> Iterator[list[set[int]]]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = set(re.findall(_RUNTIME_PATH, maps.read()))
    for path in paths:
        with suppress(OSError, AttributeError):  # The file has been deleted, or is older than OpenMP 4.5.
            runtime = ctypes.CDLL(path, os.RTLD_NOLOAD)
            if runtime.omp_get_proc_bind():  # Asking for places would start a runtime that has no need to.
                yield [_place(runtime, number) for number in range(runtime.omp_get_num_places())]


def _place(runtime: ctypes.CDLL, number: int) -> set[int]:
    cores = (ctypes.c_int * runtime.omp_get_place_num_procs(number))()
    runtime.omp_get_place_proc_ids(number, cores)
    return set(cores)
