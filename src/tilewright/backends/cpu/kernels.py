"""How generated code finds the routines that it chooses among at run time.

There are far too many kernels to compile them all. So they come in *families*, within which a format, an instruction
set and a few small numbers select one. Those that have been loaded are in a table, which any thread can read.

For one that is missing, the context's *compile hook* is called. It waits for the GIL and runs a Python function, so
only a caller that may do so sets one. Without a hook, a missing kernel fails the call with NO_KERNEL.
"""

import ctypes
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.backends.cpu.formats import FORMATS, Format
from tilewright.backends.cpu.records import Context
from tilewright.backends.cpu.tuning import Tuning
from tilewright.jit import (
    INDEX,
    Number,
    Pointer,
    Record,
    Routine,
    Value,
    call,
    compiler,
    quickly_compiled,
    return_,
    routine,
    when,
)
from tilewright.jit.interpreter import call_python
from tilewright.jit.outcome import CANCELLED, NO_KERNEL, Outcome
from tilewright.jit.symbols import Symbol, callback, python_object
from tilewright.jit.table import Table
from tilewright.jit.values import coerced, constant
from tilewright.machine import interrupts
from tilewright.machine.instruction_sets import InstructionSet

Variant = tuple[Routine[..., Any], *tuple[Any, ...]]  # a routine, and then what selects one of its variants

_NUMBERS_IN_A_WORD = 7  # of one byte each
_table = Table("kernels", words=4, bits=13)
_origins: dict[int, Variant] = {}


class Request(Record):
    """What all the routines that plan one call share."""

    context: Pointer
    shared_outcome: Pointer
    format: Value
    is_hot: Value  # whether the shape has run for long enough to repay a kernel of its own

    @property
    def settings(self) -> Context:
        return Context(self.context)

    @property
    def tuning(self) -> Tuning:
        return Tuning(self.settings.tuning)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.shared_outcome)

    @property
    def may_compile(self) -> Value:
        return self.settings.compile_hook.address != 0

    def stop_if_failed(self) -> None:
        with when(~self.outcome.running()):
            return_()

    def ask_python(self, function: Symbol, first: Record, second: Record) -> None:
        """Call a `callback` with the addresses of this request and two records. The context must have a hook."""
        call(self.settings.compile_hook, self, function.pointer, first, second, returns=INDEX)
        self.stop_if_failed()


class Family:
    """A decorator for a function from a format, an instruction set and numbers under 256 to a `Variant`."""

    def __init__(self, select: Callable[..., Variant], name: str = "") -> None:
        self.select = select
        self._symbol = python_object(name or f"{select.__module__}.{select.__name__}", self)

    def find(self, request: Request, *numbers: Number) -> Pointer:
        """Writes the search for one member. It gives null if the request has failed."""
        return Pointer.at(_find(request, self._symbol.address, *_words([coerced(x, INDEX) for x in numbers])))

    def call(self, request: Request, *arguments: Number | Pointer | Record) -> None:
        """Call a planning routine with the request and the arguments. If the request fails, the caller returns."""
        member = self.find(request)
        request.stop_if_failed()
        call(member, request, *arguments)
        request.stop_if_failed()

    def load(self, format: Format, isa: InstructionSet, *numbers: int) -> int:
        """Put one member into the table. `isa` must be the object that a `Tuning` names."""
        low, high = _words(numbers)
        with compiler.lock:
            with interrupts.deferred():  # Neither Ctrl-C nor a fork may leave a module half imported.
                variant = self.select(format, isa, *numbers)
            address = load(variant)
            _table.put((id(self), id(isa), low << 8 | FORMATS.index(format), high), address)
        return address

    def write_load(self, format: Format, isa: InstructionSet, *numbers: int) -> None:
        """As `load`, in the code of a library without Python. Its `Tuning` must name the instruction set as 0."""
        (low, high), (member, *variant) = _words(numbers), self.select(format, isa, *numbers)
        key = self._symbol.address, constant(low << 8 | FORMATS.index(format)), constant(high)
        _put(*key, member.pointer(*variant))


@quickly_compiled
def _put(family: Value, low: Value, high: Value, member: Pointer) -> None:
    _table.write_put((family, 0, low, high), member.address)


def planner(module: str, name: str) -> Family:
    """The family of a routine that has a variant for each format and instruction set. It is imported when needed."""

    def select(format: Format, isa: InstructionSet) -> Variant:
        return getattr(importlib.import_module(f"{__package__}.{module}"), name), format, isa

    return Family(select, f"{module}.{name}")


def load(variant: Variant) -> int:
    address = variant[0].address(*variant[1:])
    _origins[address] = variant
    return address


def origin(address: int) -> Variant:
    """What `load` made this address from."""
    return _origins[address]


def target_of(request_address: int) -> tuple[Format, InstructionSet]:
    """For a callback: the format and the instruction set of a request."""
    request = Request.layout.from_address(request_address)
    tuning = Tuning.layout.from_address(Context.layout.from_address(request.context).tuning)
    return FORMATS[request.format], ctypes.cast(tuning.isa, ctypes.py_object).value


def _words(numbers: Sequence[Any]) -> list[Any]:
    """The numbers as the bytes of two words. They follow their count, so that they can be read back."""
    padded = [len(numbers), *numbers]
    halves = padded[:_NUMBERS_IN_A_WORD], padded[_NUMBERS_IN_A_WORD:]
    return [sum(number * 256**place for place, number in enumerate(half)) for half in halves]


@routine
def _find(request: Request, family: Value, low: Value, high: Value) -> Value:
    with when((found := _table.get(family, request.tuning.isa, low << 8 | request.format, high)) != 0):
        return_(found)
    with when(request.may_compile & request.outcome.running()):
        wanted = _Wanted.local(family=family, low=low, high=high)
        return_(call(request.settings.compile_hook, request, _load_wanted.pointer, wanted, 0, returns=INDEX))
    request.outcome.fail(NO_KERNEL)
    return constant(0)


class _Wanted(Record):
    family: Value
    low: Value
    high: Value


@callback
def _load_wanted(request: int, wanted_address: int, unused: int) -> int:
    wanted = _Wanted.layout.from_address(wanted_address)
    count, *numbers = b"".join(word.to_bytes(_NUMBERS_IN_A_WORD, "little") for word in (wanted.low, wanted.high))
    family: Family = ctypes.cast(wanted.family, ctypes.py_object).value
    return family.load(*target_of(request), *numbers[:count])


@quickly_compiled
def compile_in_python(request: Request, function: Pointer, first: Value, second: Value) -> Value:
    """The compile hook of a thread that may wait for the GIL. If the function raises, it cancels the call."""
    answer = call_python(function, request.pointer.address, first, second)
    with when(answer == -1):
        request.outcome.fail(CANCELLED)
        return_(0)
    return answer
