"""How many threads a call of the linked library uses. `machine/cores.py` and `affinity.py` decide that for Python."""

from tilewright.jit import BYTE, INDEX, Pointer, Record, Value, Variable, call, loop, minimum, quickly_compiled, when
from tilewright.jit.flow import return_
from tilewright.jit.linker import c_string
from tilewright.jit.loaded import ANYWHERE, find_function
from tilewright.jit.pool import PLACES
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import c_call
from tilewright.jit.values import INT, constant, maximum, select, stack_array
from tilewright.machine.affinity import MASK_BYTES

_VARIABLES = ("TILEWRIGHT_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")  # The first that is set counts.


class _Known(Record):
    threads: Value  # 0 until the first call. Callers that come at once all store the same.
    in_parallel: Value  # the address of `omp_in_parallel`, or 0 without OpenMP


_KNOWN = shared_memory("library_threads", _Known.layout())


def _openmp(name: str) -> Value:
    return find_function(c_string(name), constant(ANYWHERE))


@quickly_compiled
def _note_places() -> None:
    """OpenMP pins the first thread when it is asked to bind. Its places still list all the cores of the process."""
    names = "omp_get_proc_bind", "omp_get_num_places", "omp_get_place_num_procs", "omp_get_place_proc_ids"
    binds, count_places, count_cores, list_cores = (Pointer.at(_openmp(name)) for name in names)
    cores = Pointer.at(c_call("calloc", 8 * MASK_BYTES, 4, returns=INDEX)).to(INT)
    with when((list_cores.address != 0) & (cores.address != 0)), when(call(binds, returns=INT) != 0):
        with loop(call(count_places, returns=INT).convert(INDEX)) as place:
            call(list_cores, place, cores)
            with loop(call(count_cores, place, returns=INT).convert(INDEX)) as number:
                core = cores[number].convert(INDEX) % (8 * MASK_BYTES)
                (PLACES.pointer.to(INDEX) + core // 64).atomic("or", 1 << core % 64)
    c_call("free", cores)


def _count(mask: Pointer) -> Value:
    return c_call("__sched_cpucount", MASK_BYTES, mask, returns=INT).convert(INDEX)


@quickly_compiled
def _most_threads() -> Value:
    mask, cores = stack_array(BYTE, MASK_BYTES), Variable(maximum(_count(PLACES.pointer), 1))
    with when(c_call("sched_getaffinity", c_call("getpid", returns=INT), MASK_BYTES, mask, returns=INT) == 0):
        cores.set(maximum(cores, _count(mask)))
    for name in _VARIABLES:
        with when((text := c_call("getenv", c_string(name), returns=INDEX)) != 0):
            with when((wanted := c_call("strtol", text, 0, 10, returns=INDEX)) > 0):
                return_(minimum(wanted, cores))
    return cores


def for_this_call() -> Value:
    """Writes the choice. A call from a parallel region works alone, since the caller's team has the cores."""
    known = _Known.over(_KNOWN)
    with when(known.place("threads").atomic_load() == 0):
        known.in_parallel = _openmp("omp_in_parallel")
        with when(known.in_parallel != 0):
            _note_places()
        known.place("threads").atomic("xchg", _most_threads())
    threads = Variable(known.threads)
    with when(known.in_parallel != 0):
        threads.set(select(call(Pointer.at(known.in_parallel), returns=INT) != 0, 1, threads))
    return threads
