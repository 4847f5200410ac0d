"""Generated code's share in a profile: it times its own kernels, and it is the body of `measure.events.call`."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilewright.jit.arrays import Array, items_of, type_of
from tilewright.jit.compiler import immortal
from tilewright.jit.flow import loop, return_, when
from tilewright.jit.records import Record
from tilewright.jit.routines import routine
from tilewright.jit.system import c_call, nanoseconds
from tilewright.jit.values import (
    INDEX,
    INT,
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    maximum,
    minimum,
    select,
    stack_array,
)
from tilewright.measure import events, ledger, workloads
from tilewright.measure.events import BUSY, COVERED, DIGEST, KERNEL, MARKED, TASKS, THREADS, TOTAL

_MIX = 0x5851F42D4C957F2D  # Knuth's multiplier for 64 bits

_uncounted_since = ctypes.c_int64()  # so that time in which several threads were calling counts once


class _Slot(Record):
    digest: Value
    calls: Value
    total: Value
    kernel: Value
    covered: Value
    least: Value
    greatest: Value


def _word(shared: Any) -> Pointer:
    return Pointer.at(ctypes.addressof(immortal(shared))).to(INDEX)


def _words() -> Pointer:
    """Null in a thread that has made no profiled call."""
    return Pointer.at(c_call("pthread_getspecific", events.words_key.value, returns=INDEX)).to(INDEX)


def call_is_awaited() -> Value:
    """Whether a profile is open, and this thread is not yet inside a call."""
    awaited = Variable(0)
    with when(_word(ledger.is_watched).atomic_load() != 0):
        awaited.set(1)
        with when((words := _words()).address != 0):
            awaited.set(1 - words[BUSY])
    return awaited != 0


@contextmanager
def kernel_phase(tasks: Number, threads: Number) -> Iterator[None]:
    began = Variable(0)
    with when(_word(ledger.is_watched).atomic_load() != 0):
        began.set(nanoseconds())
    yield
    with when(began != 0), when((words := _words()).address != 0):
        words[KERNEL] += nanoseconds() - began
        note_launch(constant(tasks), constant(threads))


def note_launch(tasks: Value, threads: Value) -> None:
    """A call shows the launch that had the most threads at work, and among those the most tasks."""
    with when(_word(ledger.is_watched).atomic_load() != 0), when((words := _words()).address != 0):
        threads = minimum(threads, tasks)
        with when((threads > words[THREADS]) | ((threads == words[THREADS]) & (tasks > words[TASKS]))):
            words[TASKS], words[THREADS] = tasks, threads


def _hash(thing: Value) -> Value:
    return c_call("PyObject_Hash", thing, returns=INDEX)


def _digest(name: Value, sign: Value, values: Value, keywords: Value, result: Value, words: Pointer) -> Value:
    """A positive hash of the top two frames' places, the launch, and all that `workloads` reads of plain arguments."""
    digest, entry = Variable(_hash(name)), stack_array(INDEX, 3)

    def mix(*numbers: Value) -> None:
        for number in numbers:
            product = (digest ^ number) * _MIX
            digest.set(product ^ (product >> 32 & 0xFFFFFFFF))

    def mix_object(address: Value) -> None:
        mix(type_of(address))
        with when(type_of(address) == id(np.ndarray)):
            array = Array(Pointer.at(address + object.__basicsize__))
            mix(array.dtype, array.dimensions)
            with loop(array.dimensions) as axis:
                mix(array.shape.to(INDEX)[axis])

    def mix_place(frame: Value) -> None:
        code = c_call("PyFrame_GetCode", frame, returns=INDEX)
        mix(code, c_call("PyFrame_GetLasti", frame, returns=INT).convert(INDEX))
        c_call("Py_DecRef", code)

    with when((top := c_call("PyEval_GetFrame", returns=INDEX)) != 0):
        mix_place(top)
        with when((caller := c_call("PyFrame_GetBack", top, returns=INDEX)) != 0):
            mix_place(caller)
            c_call("Py_DecRef", caller)
    mix(words[TASKS], words[THREADS])
    with loop(c_call("PyTuple_Size", values, returns=INDEX)) as number:
        mix_object(items_of(Pointer.at(values))[number])
    entry[0] = 0  # the place in the dictionary; the key and the value follow
    with loop(c_call("PyDict_Size", keywords, returns=INDEX)):
        c_call("PyDict_Next", keywords, entry, entry + 1, entry + 2)
        mix(_hash(entry[1]))
        mix_object(entry[2])
    mix_object(result)
    with when(sign == id(workloads.iteration)):
        mix(_hash(steps := c_call("PyObject_GetAttr", result, id(immortal("steps")), returns=INDEX)))
        c_call("Py_DecRef", steps)
        mix(_hash(c_call("PyDict_GetItem", keywords, id(immortal("first_step")), returns=INDEX)))
    return digest & (2**62 - 1) | 2**62


def _record(*objects: Value) -> Value:
    """Whether `ledger.record` returned. An exception that was pending is so again."""
    pending, arguments = stack_array(INDEX, 3), stack_array(INDEX, len(objects))
    for number, each in enumerate(objects):
        arguments[number] = each
    c_call("PyErr_Fetch", pending, pending + 1, pending + 2)
    answer = c_call("PyObject_Vectorcall", id(immortal(ledger.record)), arguments, len(objects), 0, returns=INDEX)
    c_call("Py_DecRef", answer)
    with when(pending[0] != 0):
        c_call("PyErr_Restore", pending[0], pending[1], pending[2])
    return answer != 0


@routine
def _call(module: Pointer, arguments: Pointer, count: Value) -> Value:
    """The GIL guards all that the threads share."""
    name, sign, run, values, keywords = (arguments.to(INDEX)[number] for number in range(5))
    words, running, since, began = _words(), _word(ledger.running), _word(_uncounted_since), nanoseconds()
    for word in range(events.WORDS):
        words[word] = int(word == BUSY)
    since[0] = select(running[0] == 0, began, since[0])
    running[0] += 1
    result = c_call("PyObject_Call", run, values, keywords, returns=INDEX)
    running[0] -= 1
    words[BUSY] = 0
    with when((words[TASKS] | words[MARKED]) == 0):
        return_(result)
    ended = nanoseconds()
    total, covered, since[0] = ended - began, ended - since[0], ended
    with when((result != 0) & (words[MARKED] == 0)):
        words[DIGEST] = _digest(name, sign, values, keywords, result, words)
        slot = _Slot.over(ledger.slots, words[DIGEST] % ledger.SLOTS)
        with when(slot.digest == words[DIGEST]):
            slot.update(calls=slot.calls + 1, total=slot.total + total, kernel=slot.kernel + words[KERNEL])
            slot.update(least=minimum(slot.least, total), greatest=maximum(slot.greatest, total))
            slot.covered += covered
            return_(result)
    words[BUSY], words[TOTAL], words[COVERED] = 1, total, covered  # Not even a signal handler may start another.
    recorded = _record(name, sign, values, keywords, select(result == 0, id(None), result))
    words[BUSY] = 0
    with when(~recorded):
        c_call("Py_DecRef", result)
    return select(recorded, result, 0)


@routine
def _profiled(head: Pointer, values: Value, keywords: Value) -> Value:
    with when(_words().address == 0):
        with when((words := c_call("calloc", events.WORDS, 8, returns=INDEX)) == 0):
            return_(c_call("PyErr_NoMemory", returns=INDEX))
        c_call("pthread_setspecific", events.words_key.value, words)
    arguments = stack_array(INDEX, 5)
    for number in range(3):
        arguments[number] = items_of(head)[number]
    arguments[3], arguments[4] = values, select(keywords != 0, keywords, id(immortal({})))
    return _call(head, arguments, constant(5))


def _supply_code() -> None:
    events.definitions[0].code, events.definitions[1].code = _call.address(), _profiled.address()


ledger.before_opening.append(_supply_code)
