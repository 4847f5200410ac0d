"""From a thunk that stands in for a routine of BLAS to the code that serves it, with no help from Python.

BLAS cannot report a failure. So a routine is never cancelled, and it either gets its memory before it writes or
declines the call, which then goes to the original.
"""

from typing import Any

from tilewright.backends.cpu.blas.arguments import DECLINED, SERVED, Arguments, Convention
from tilewright.backends.cpu.blas.blocks import Target
from tilewright.backends.cpu.blas.catalogue import BY_NAME, ROUTINES
from tilewright.backends.cpu.formats import FORMATS, Format
from tilewright.backends.cpu.kernels import Family, Request, Variant
from tilewright.backends.cpu.records import Context
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Real,
    Record,
    Value,
    call,
    constant,
    quickly_compiled,
    routine,
    select,
)
from tilewright.jit.flow import return_, when
from tilewright.jit.outcome import OK, Outcome
from tilewright.jit.thunks import Intercepted
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.settings import ARITHMETICS


class StandIn(Record):
    """What one thunk stands for."""

    original: Pointer
    routine: Value  # its place in `ROUTINES`, or -1 if every call goes to the original
    format: Value
    convention: Convention
    first_side: Value  # These three are places among the call's integers.
    second_side: Value
    third_side: Value
    least_work: Real

    def is_worth_serving(self, intercepted: Intercepted) -> Value:
        """It depends on the call's arguments alone, so a program's results do not vary from run to run."""
        work, places = constant(1, FLOAT64), (self.first_side, self.second_side, self.third_side)
        for place in places:
            work *= self.convention.integer(intercepted.integers.to(INDEX)[place])
        return work >= self.least_work


def stand_in_for(name: str, is_cblas: bool, has_long_integers: bool, original: int, serves_all: bool = False) -> Any:
    """A `StandIn.layout` for a routine such as "dgemm". With `serves_all`, no call is too small."""
    if name not in BY_NAME:
        return StandIn.layout(original, -1)
    number, format = BY_NAME[name]
    sides, least_work = (side + is_cblas for side in ROUTINES[number].sides), ROUTINES[number].least_work
    convention = is_cblas, has_long_integers
    return StandIn.layout(original, number, FORMATS.index(format), convention, *sides, 0 if serves_all else least_work)


@quickly_compiled
def _read_and_run(target: Target, number: int, request: Request, convention: Convention, call: Intercepted) -> Value:
    ROUTINES[number].writer()(target, request, Arguments(target.format, convention, call))
    return select(request.outcome.running(), SERVED, DECLINED)


@Family
def ROUTINE(format: Format, isa: InstructionSet, number: int) -> Variant:
    return _read_and_run, Target(format, isa), number


@routine
def serve(context: Context, stand_in: StandIn, intercepted: Intercepted) -> Value:
    """Returns SERVED or DECLINED. The context must have no hook that cancels."""
    # Strassen's algorithm may fail after it has written, so it takes only a product that could then be done again.
    context, is_fast = context.private(), context.arithmetic == ARITHMETICS.index("fast")
    with when(is_fast & (stand_in.routine != BY_NAME["dgemm"][0])):
        context.update(arithmetic=ARITHMETICS.index("guarded"))
    outcome = Outcome.local(status=OK, cancel_hook=Pointer.at(0))
    request = Request.local(context=context.pointer, shared_outcome=outcome.pointer, format=stand_in.format)
    with when((found := ROUTINE.find(request, stand_in.routine)).address == 0):
        return_(DECLINED)
    return call(found, request, stand_in.convention, intercepted, returns=INDEX)


@routine
def do_nothing() -> None:
    """Where a thunk goes on to when its call has been served."""
