"""The library's code: a thunk for each exported name, and the handler that serves a call or passes it on.

Loading the library only prepares it for forks. The first call of each name looks for the next BLAS and at the CPU,
and the first call that is served fills the table of kernels.
"""

import errno
from typing import NamedTuple

from tilewright.backends.cpu import preloading
from tilewright.backends.cpu.blas import entry
from tilewright.backends.cpu.blas.arguments import DECLINED
from tilewright.backends.cpu.blas.catalogue import BY_NAME, ROUTINES
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.library import threads
from tilewright.backends.cpu.records import Context
from tilewright.jit import INDEX, Pointer, Record, Value, Variable, either, pool, quickly_compiled, routine, when
from tilewright.jit.cpuid import can_run
from tilewright.jit.linker import c_string, own_data
from tilewright.jit.loaded import AFTER_THIS_LIBRARY, find_function, hold_searches
from tilewright.jit.system import c_call
from tilewright.jit.thunks import Intercepted, write_thunks
from tilewright.jit.values import INT, constant, pick
from tilewright.machine.instruction_sets import InstructionSet

_STANDARD_ERROR = 2


class Kernels(NamedTuple):
    """What selects the kernels of one format."""

    format: Format
    instructions: InstructionSet  # A field called `isa` would have the routine that lists them compiled for it.
    pairing: int


class Library(NamedTuple):
    """All that a library's code depends on."""

    kernels: tuple[Kernels, ...]
    tuning: bytes  # of a `Tuning.layout`
    arithmetic: int
    serves_all: bool

    def exports(self) -> dict[str, tuple[str, bool, bool]]:
        """For each name: its routine, whether it has CBLAS's form, and whether its integers have 64 bits."""
        return {
            (f"cblas_{name}" if is_cblas else f"{name}_") + suffix: (name, is_cblas, bool(suffix))
            for name, (number, format) in BY_NAME.items()
            if any(format == each.format for each in self.kernels)
            for is_cblas in ((False, True) if ROUTINES[number].has_cblas_form else (False,))
            for suffix in ("", "64_")
        }


class _Export(Record):
    stand_in: entry.StandIn  # Its original is null if no other BLAS has the name.
    can_run: Value
    is_prepared: Value


@quickly_compiled
def list_kernels(kernels: Kernels) -> None:
    routines = [(entry.ROUTINE, number) for number, format in BY_NAME.values() if format == kernels.format]
    for family, *numbers in (*preloading.for_any_thread(*kernels), *routines):
        family.write_load(kernels.format, kernels.instructions, *numbers)


@quickly_compiled
def _list_all_kernels(library: Library) -> None:
    for kernels in library.kernels:
        list_kernels(kernels)


@routine
def _serve(library: Library, stand_in: entry.StandIn, intercepted: Intercepted) -> Value:
    c_call("pthread_once", own_data(bytes(8)), _list_all_kernels.pointer(library))
    context = Context.local().clear().update(arithmetic=library.arithmetic, tuning=own_data(library.tuning))
    context.threads = threads.for_this_call()
    return entry.serve(context, stand_in, intercepted)


def _complain(name: Pointer, message: str) -> None:
    for text in (c_string("tilewright: "), name, c_string(f" {message}\n")):
        c_call("write", _STANDARD_ERROR, text, c_call("strlen", text, returns=INDEX))


@quickly_compiled
def _serve_without_another(library: Library, export: _Export, name: Pointer, intercepted: Intercepted) -> None:
    """If a valid call cannot be done, the program must end.

    An invalid call of BLAS is reported and skipped, as in OpenBLAS. One of LAPACK ends the program, as in the reference
    LAPACK, because its caller would otherwise trust an `info` that nobody has set.
    """
    with when(export.can_run == 0):
        isa = library.kernels[0].instructions.name
        _complain(name, f"cannot run: this CPU lacks {isa} instructions that it needs, and no other BLAS has that name")
        c_call("abort")
    error = Pointer.at(c_call("__errno_location", returns=INDEX)).to(INT)
    callers_error, error[0] = error[0], 0
    with when(_serve(library, export.stand_in, intercepted) == DECLINED):
        with when(error[0] == errno.ENOMEM):
            _complain(name, "ran out of memory")
            c_call("abort")
        _complain(name, "was given an invalid option, size or leading dimension, and did nothing")
        with when(pick(export.stand_in.routine, [int(served.has_cblas_form) for served in ROUTINES]) == 0):
            c_call("exit", 1)
    error[0] = callers_error


def _write_exports(library: Library) -> None:
    """Write the thunks and their handler beside the present routine."""
    names, width = list(exports := library.exports()), max(map(len, exports)) + 1
    records = (_Export.layout(entry.stand_in_for(*each, 0, library.serves_all)) for each in exports.values())
    table, texts = own_data(b"".join(map(bytes, records))), c_string("".join(x.ljust(width, "\0") for x in names))

    def route(intercepted: Intercepted) -> Pointer:
        export, name = _Export.element(table, intercepted.number), texts + intercepted.number * width
        stand_in = export.stand_in
        with when(export.place("is_prepared").atomic_load() == 0):  # Callers that come at once all store the same.
            stand_in.original = Pointer.at(find_function(name, constant(AFTER_THIS_LIBRARY)))
            export.can_run = can_run(library.kernels[0].instructions)
            export.place("is_prepared").atomic("xchg", 1)
        target = Variable(stand_in.original.address)
        with either(target == 0) as (is_alone, has_another):
            with is_alone:
                _serve_without_another(library, export, name, intercepted)
                target.set(entry.do_nothing.pointer().address)
            with has_another, when((export.can_run != 0) & stand_in.is_worth_serving(intercepted)):
                with when(_serve(library, stand_in, intercepted) != DECLINED):
                    target.set(entry.do_nothing.pointer().address)
        return Pointer.at(target)

    write_thunks(route, range(len(names)), names)


@routine
def start(library: Library) -> None:
    """This runs when the library is loaded. `__register_atfork` is what glibc's `pthread_atfork` calls."""
    _write_exports(library)
    c_call("__register_atfork", *(hold_searches.pointer(holds) for holds in (True, False, False)), 0)
    c_call("__register_atfork", 0, 0, pool.forget_workers.pointer(), 0)
