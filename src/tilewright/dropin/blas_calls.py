"""Where a redirected call of BLAS goes: the handler of the thunks, and the context for each kind of calling thread.

A thread of Python's may wait for the GIL, so it compiles what it lacks and uses the whole pool. Any other thread
belongs to another library's team, and so does one in a parallel region of OpenMP. It works alone. It waits for the GIL
only briefly, because its own team may be keeping it. After that has happened once, and from the start with Numba,
such threads get real matrix products on kernels that are loaded beforehand, and leave the rest to the original.
"""

import ctypes
import mmap
import os
from dataclasses import replace
from typing import Any

from tilewright import settings
from tilewright.backends.cpu import contexts
from tilewright.backends.cpu.blas import entry
from tilewright.backends.cpu.blas.arguments import DECLINED
from tilewright.backends.cpu.blas.catalogue import BY_NAME
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import Context
from tilewright.jit import INDEX, Pointer, Record, Value, Variable, call, compiler, loop, quickly_compiled, thunks
from tilewright.jit.errands import Errand, run_errand
from tilewright.jit.flow import either, return_, when
from tilewright.jit.interpreter import is_main_thread, scoped_settings, wants_originals
from tilewright.jit.outcome import NO_KERNEL
from tilewright.jit.stopwatch import count_unless_in_event, is_watched
from tilewright.jit.symbols import callback, shared_memory
from tilewright.jit.system import c_call, nanoseconds
from tilewright.jit.table import Table
from tilewright.jit.values import INT
from tilewright.machine import cores, interrupts
from tilewright.machine.processor import this_processor

_MOST_THUNKS, _MOST_RUNTIMES = 8192, 8


class _Thunk(Record):
    stand_in: entry.StandIn
    served_calls: Value  # These four count while a profile is open.
    served_nanoseconds: Value
    left_calls: Value
    left_nanoseconds: Value


class _Teams(Record):
    """What is known of other libraries' threads."""

    context: Value  # for them, or 0 until the first one calls
    calls: Value  # that they are making at this moment
    runtimes: Value  # of OpenMP


_thunks = (_Thunk.layout * _MOST_THUNKS).from_buffer(
    mmap.mmap(-1, ctypes.sizeof(_Thunk.layout) * _MOST_THUNKS, mmap.MAP_PRIVATE)
)
_teams, _in_parallel = _Teams.layout(), (ctypes.c_size_t * _MOST_RUNTIMES)()
_THUNKS, _TEAMS = shared_memory("blas_thunks", _thunks), shared_memory("blas_teams", _teams)
_IN_PARALLEL = shared_memory("omp_in_parallel", _in_parallel)
_serves_small_calls = ctypes.c_int64()
_SERVES_SMALL_CALLS = shared_memory("serves_small_calls", _serves_small_calls)
_contexts = Table("blas_contexts", words=1, bits=10)  # for Python's threads, by what `scoped_settings` gives
_names: list[str] = []  # of the thunks that are in use
_addresses: list[int] = []


def new_thunk(name: str, stand_in: Any) -> int:
    """The address of a function that does what a `StandIn.layout` says. The caller must hold `compiler.lock`."""
    if (number := len(_names)) == _MOST_THUNKS:
        return int(stand_in.original)
    if number == len(_addresses):
        bank = (ctypes.c_size_t * thunks.BANK)()
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(thunks.list_bank.address(_route, number // thunks.BANK))(bank)
        _addresses.extend(bank)
    _thunks[number].stand_in = stand_in
    _names.append(name)
    return _addresses[number]


def serve_small_calls(on: bool) -> None:
    """For tests, most of which use matrices that would be left to the original."""
    _serves_small_calls.value = on


def tallies() -> list[tuple[str, bool, int, int]]:
    """For each routine: its name, whether tilewright served these calls, their number and their nanoseconds."""
    return [
        tally
        for name, thunk in zip(_names, _thunks, strict=False)
        for tally in (
            (name, True, thunk.served_calls, thunk.served_nanoseconds),
            (name, False, thunk.left_calls, thunk.left_nanoseconds),
        )
        if tally[2]
    ]


def note_openmp(in_parallel: int) -> None:
    """Given the address of a runtime's `omp_in_parallel`."""
    if _teams.runtimes < _MOST_RUNTIMES and in_parallel not in _in_parallel:
        _in_parallel[_teams.runtimes] = in_parallel
        _teams.runtimes += 1


@callback
def _stop_waiting() -> int:
    stop_teams_waiting_for_python()
    return 0


def stop_teams_waiting_for_python() -> None:
    with compiler.lock, interrupts.deferred():
        from tilewright.backends.cpu import preloading

        chosen = replace(settings.from_environment(), threads=1)
        context = contexts.without_hooks(chosen)
        for number, format in (BY_NAME["sgemm"], BY_NAME["dgemm"]):
            preloading.load_for_any_thread(format, this_processor(), chosen.isa)
            entry.ROUTINE.load(format, this_processor().instruction_set(chosen.isa), number)
        _teams.context = contexts.lasting(context)


@callback
def _make_context(scope: int, is_for_teams: int, unused: int) -> int:
    chosen = ctypes.cast(scope, ctypes.py_object).value if scope else settings.from_environment()
    with compiler.lock:
        context = contexts.without_hooks(replace(chosen, threads=1) if is_for_teams else chosen)
        context.compile_hook = _compile_aside.address(bool(is_for_teams))
        address = contexts.lasting(context)
        if is_for_teams:
            _teams.context = address = _teams.context or address
        else:
            _contexts.put([scope], address)
    return address


def _forget() -> None:
    with compiler.lock:
        _contexts.clear()


cores.on_change.append(_forget)
os.register_at_fork(after_in_child=lambda: setattr(_teams, "calls", 0))


def _errand(is_for_teams: bool, function: Pointer, *numbers: Value | int) -> Value:
    errand = Errand.local(function=function, if_late=_stop_waiting.pointer if is_for_teams else Pointer.at(0))
    return run_errand(errand.update(**dict(zip(("first", "second", "third"), numbers, strict=True))))


@quickly_compiled
def _compile_aside(is_for_teams: bool, request: Request, function: Pointer, first: Value, second: Value) -> Value:
    """A compile hook, as `kernels.compile_in_python`, that leaves no exception behind."""
    with when((answer := _errand(is_for_teams, function, request.pointer.address, first, second)) == -1):
        request.outcome.fail(NO_KERNEL)
        return_(0)
    return answer


def _is_in_a_team() -> Value:
    count, found = _Teams.over(_TEAMS).runtimes, Variable(c_call("PyGILState_GetThisThreadState", returns=INDEX) == 0)
    with loop(count) as runtime:
        found.set(found | (call(Pointer.at(_IN_PARALLEL.pointer.to(INDEX)[runtime]), returns=INT) != 0))
    return found


@quickly_compiled
def _serve(stand_in: entry.StandIn, intercepted: thunks.Intercepted) -> Value:
    teams, found, status, is_in_a_team = _Teams.over(_TEAMS), Variable(0), Variable(DECLINED), _is_in_a_team()
    with either(is_in_a_team) as (in_a_team, by_itself):
        with in_a_team:
            teams.place("calls").atomic("add", 1)
            found.set(teams.context)
            with when(found == 0):
                found.set(_errand(True, _make_context.pointer, 0, 1, 0))
        with by_itself:
            found.set(_contexts.get(scope := scoped_settings()))
            with when(found == 0):
                found.set(_errand(False, _make_context.pointer, scope, 0, 0))
    with when(found != -1):
        context = Context(Pointer.at(found)).private()
        with when(teams.calls > 0):  # Python's thread may be at work in a team that is not OpenMP's.
            context.update(threads=1)
        has_no_hook = context.compile_hook.address == 0
        with when(~has_no_hook | (stand_in.routine == BY_NAME["dgemm"][0])):
            status.set(entry.serve(context, stand_in, intercepted))
    with when(is_in_a_team):
        teams.place("calls").atomic("add", -1)
    return status


@quickly_compiled
def _route(intercepted: thunks.Intercepted) -> Pointer:
    """The handler of every thunk."""
    thunk, began = _Thunk.over(_THUNKS, intercepted.number), Variable(0)
    stand_in = thunk.stand_in
    serves_all = _SERVES_SMALL_CALLS.pointer.atomic_load() != 0
    with (
        when(stand_in.routine >= 0),
        when(serves_all | stand_in.is_worth_serving(intercepted)),
        when(~wants_originals()),
    ):
        with when(is_watched()):
            began.set(nanoseconds())
        with when(_serve(stand_in, intercepted) != DECLINED):
            with when(began != 0):
                _count(thunk, "served", began)
                with when(is_main_thread()):
                    count_unless_in_event(began)
            return_(entry.do_nothing.pointer())
    with when(is_watched()):
        return_(thunks.write_wrapper(_time_original))
    return stand_in.original


def _time_original(number: Value, call_on: Any) -> None:
    thunk, began = _Thunk.over(_THUNKS, number), nanoseconds()
    call_on(thunk.stand_in.original)
    _count(thunk, "left", began)


def _count(thunk: _Thunk, kind: str, began: Value) -> None:
    thunk.place(f"{kind}_calls").atomic("add", 1)
    thunk.place(f"{kind}_nanoseconds").atomic("add", nanoseconds() - began)
