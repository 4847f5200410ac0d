"""The marks that tilewright leaves for a profile: `call` round a whole operation, and `phase` round a part of one.

    if profiles and not in_call():
        return call("matmul", workloads.product, matmul, (a, b, out), keywords)

So with no profile open, a call pays for one test of an empty list. Only a thread's outermost call is an event, and
the phases of any inside it are its own.

A kernel empties the caches, after which Python takes 3 us to note a call. So `call` is generated code, which
`jit/stopwatch` supplies. It counts by itself the calls that repeat an earlier one, and hands the others to `ledger`.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter_ns
from typing import Any, Literal, Protocol, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
Part = Literal["compile", "copy_in", "kernel", "copy_out", "communication"]
Signature = tuple[Any, ...]  # cheap to make and to hash; see `workloads`
Sign = Callable[[tuple[Any, ...], dict[str, Any], Any], Signature]  # from the arguments, the keywords and the result

# The words that a thread shares with generated code. Times are in nanoseconds, and `COVERED` is that since the
# previous event in which any thread was calling.
WORDS = 8
BUSY, MARKED, DIGEST, TASKS, THREADS, TOTAL, KERNEL, COVERED = range(WORDS)
_METH_FASTCALL, _METH_VARARGS_AND_KEYWORDS = 0x80, 0x3

profiles: list[Any] = []
words_key = ctypes.c_uint()  # under which the C library keeps each thread's words, and frees them when it ends

_libc = ctypes.CDLL(None)
_libc.calloc.restype = _libc.pthread_getspecific.restype = ctypes.c_void_p
_libc.pthread_key_create(ctypes.byref(words_key), _libc.free)


class _Call(Protocol):
    def __call__(
        self, name: str, sign: Sign, run: Callable[..., Result], values: tuple[Any, ...], keywords: dict[str, Any], /
    ) -> Result:
        """`run(*values, **keywords)` as one event, of the nearest caller outside tilewright and NumPy."""


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


# They get their code before the first profile opens.
definitions = _MethodDef(b"call", None, _METH_FASTCALL), _MethodDef(b"profiled", None, _METH_VARARGS_AND_KEYWORDS)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(definitions))  # A function reads its own even as it is freed.
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
call: _Call = _new_function(ctypes.addressof(definitions[0]), None, None)


def profiled(name: str, sign: Sign, run: Function) -> Function:
    """`run` by way of `call`, with no Python frame between, so that NumPy's warnings name the user's line."""
    head = name, sign, run
    return cast(Function, _new_function(ctypes.addressof(definitions[1]), id(head), None))


class Marks:
    """What Python's phases have noted in one call."""

    def __init__(self) -> None:
        self.nanoseconds: dict[Part, int] = {}
        self.bytes: dict[Part, int] = {}
        self._timed = 0  # nanoseconds in all phases
        self.grid = (0, 0)  # the largest launch on a device: how many groups, and the threads of each

    def clock(self) -> int:
        """It skips the phases that have ended, so none counts twice."""
        return perf_counter_ns() - self._timed

    def end(self, part: Part, began: int) -> None:
        own = perf_counter_ns() - self._timed - began
        self._timed += own
        self.nanoseconds[part] = self.nanoseconds.get(part, 0) + own


class _Thread(threading.local):
    marks: Marks  # of the present call, if it is `MARKED`

    def __init__(self) -> None:
        address = _libc.pthread_getspecific(words_key) or _libc.calloc(WORDS, 8)
        _libc.pthread_setspecific(words_key, ctypes.c_void_p(address))
        self.words = memoryview((ctypes.c_int64 * WORDS).from_address(address)).cast("B").cast("q")


thread = _Thread()


def in_call() -> int:
    """It also gives a new thread its words, so it must precede the thread's first `call`."""
    return thread.words[BUSY]


def _marks() -> Marks | None:
    """Those of this thread's call, if it is in one."""
    if not profiles or not (words := thread.words)[BUSY]:
        return None
    if not words[MARKED]:
        thread.marks = Marks()
        words[MARKED] = True
    return thread.marks


class phase:
    """Marks a block, or a function, as a part of the present call. The time of any phase inside it is taken off."""

    __slots__ = ("_began", "_marks", "_part")

    def __init__(self, part: Part) -> None:
        self._part = part

    def __enter__(self) -> None:
        self._marks = marks = _marks()
        if marks:
            self._began = marks.clock()

    def __exit__(self, *exception: object) -> None:
        if marks := self._marks:
            marks.end(self._part, self._began)

    def __call__(self, function: Function) -> Function:
        part = self._part

        @functools.wraps(function)
        def marked(*arguments: Any, **keywords: Any) -> Any:
            if not (profiles and (marks := _marks())):
                return function(*arguments, **keywords)
            began = marks.clock()
            try:
                return function(*arguments, **keywords)
            finally:
                marks.end(part, began)

        return cast(Function, marked)


def note_bytes(part: Part, count: int) -> None:
    if profiles and (marks := _marks()):
        marks.bytes[part] = marks.bytes.get(part, 0) + count


def launched(groups: int, threads: int) -> None:
    """Note the geometry of a launch on a device."""
    if profiles and (marks := _marks()):
        marks.grid = max(marks.grid, (groups, threads))


def queued(wait: Callable[[], object]) -> AbstractContextManager[None]:
    """The kernel phase of a block that only queues work. `wait` returns when the device has caught up."""
    return _between(wait) if profiles and _marks() else _UNTIMED


@contextmanager
def _between(wait: Callable[[], object]) -> Iterator[None]:
    wait()  # for what the program queued earlier, which is not our kernel's time
    with phase("kernel"):
        yield
        wait()


_UNTIMED = nullcontext()
