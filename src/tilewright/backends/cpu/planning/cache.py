"""The plans of recent shapes. Finding one is quicker than planning, and it counts the calls that a shape has had."""

import ctypes
import mmap

from tilewright.backends.cpu.cost_model import Outline
from tilewright.backends.cpu.kernels import Request, planner
from tilewright.backends.cpu.plans import Plan
from tilewright.jit import INDEX, Record, Value, Variable, constant, loop, maximum, return_, routine, select, when
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import c_call, pause
from tilewright.jit.table import MIX
from tilewright.jit.values import INT

ENTRIES, _SET_BITS, _WAYS = 4096, 11, 4
_SPINS = 200  # several times as long as a plan takes to copy

MAKE_PLAN = planner("planning.choice", "make_plan")


class _Key(Record):
    """All that a plan depends on."""

    outline: Outline
    format: Value
    threads: Value
    arithmetic: Value
    tuning: Value
    may_compile: Value


class _Entry(Record):
    taken: Value  # Nobody waits long for this lock: to find that it stays taken is a miss.
    key: _Key
    plan: Plan


class _Slot(Record):
    """Where a key with this digest was last put. New entries follow each other, so few of them touch a fresh page."""

    digest: Value
    entry: Value


def _zeroed(size: int, flags: int = 0) -> ctypes.Array[ctypes.c_char]:
    return (ctypes.c_char * size).from_buffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | flags))


entries = _zeroed(ENTRIES * ctypes.sizeof(_Entry.layout))
_ENTRIES, _ENTRIES_MADE = shared_memory("plan_entries", entries), shared_memory("plans_made", ctypes.c_int64())
_SLOTS = shared_memory("plan_slots", _zeroed(ctypes.sizeof(_Slot.layout) * _WAYS << _SET_BITS, mmap.MAP_POPULATE))


def _take_soon(entry: _Entry) -> Value:
    """Threads often run one shape side by side, and a miss would replace its exact kernel with a general one."""
    is_mine = Variable(entry.place("taken").replace(0, 1))
    with loop(_SPINS, only_while=lambda: ~is_mine):
        pause()
        is_mine.set(entry.place("taken").replace(0, 1))
    return is_mine


@routine
def find_plan(request: Request, outline: Outline, plan: Plan) -> None:
    """Fill in the plan, or fail the request. The outline may be overwritten."""
    context = request.settings
    key = _Key.local(outline=outline, format=request.format, threads=context.threads, arithmetic=context.arithmetic)
    key.update(tuning=context.tuning.address, may_compile=request.may_compile)
    digest = sum(
        (key.pointer.to(INDEX)[word] * pow(MIX, word + 1, 2**63) for word in range(_Key.words)), start=constant(0)
    )
    first = (digest >> (64 - _SET_BITS)) * _WAYS
    slot_number, entry_number = Variable(-1), Variable(-1)
    request.update(is_hot=0)
    with loop(first + _WAYS, first) as number:
        slot = _Slot.over(_SLOTS, number)
        entry = _Entry.over(_ENTRIES, place := slot.entry)
        with when(slot.digest == 0):
            slot_number.set(number)
        with when(slot.digest == digest), when(_take_soon(entry)):
            found = c_call("memcmp", entry.key, key, 8 * _Key.words, returns=INT) == 0
            with when(found):
                plan.copy_of(entry.plan)
                entry.plan.calls_until_specialised = maximum(plan.calls_until_specialised - 1, 0)
            entry.place("taken").atomic("xchg", 0)
            with when(found & (plan.calls_until_specialised != 1)):
                return_()
            with when(found):
                request.update(is_hot=1)
                entry_number.set(place)
            slot.update(digest=0)
            slot_number.set(number)

    MAKE_PLAN.call(request, outline, plan)
    made = _ENTRIES_MADE.pointer.atomic("add", select(entry_number < 0, 1, 0))
    entry_number.set(select(entry_number < 0, made % ENTRIES, entry_number))
    entry = _Entry.over(_ENTRIES, entry_number)
    with when(entry.place("taken").replace(0, 1)):
        entry.update(key=key, plan=plan).place("taken").atomic("xchg", 0)
        _Slot.over(_SLOTS, select(slot_number < 0, first + made % _WAYS, slot_number)).update(
            digest=digest, entry=entry_number
        )
