"""How native work ends early. It never throws: it marks the call's `Outcome`, and every thread unwinds by returning."""

from tilewright.jit.flow import when
from tilewright.jit.records import Record
from tilewright.jit.routines import call
from tilewright.jit.values import Number, Pointer, Value

OK, CANCELLED, OUT_OF_MEMORY, NO_KERNEL, GAVE_UP = range(5)


class Outcome(Record):
    """How one call is going. Every thread that works for the call stops once it has failed."""

    status: Value
    cancel_hook: Pointer  # null, or a function of the outcome, which any of the threads calls between pieces of work

    def running(self) -> Value:
        return self.place("status").atomic_load() == OK

    def fail(self, status: Number) -> None:
        self.place("status").replace(OK, status)

    def poll(self) -> None:
        """Give the caller a chance to cancel the work."""
        with when((hook := self.cancel_hook).address != 0):
            call(hook, self)
