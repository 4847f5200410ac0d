"""Factorise a matrix of middling size as a pipeline of strips, each of which stays with one thread.

At such sizes, threads that share every product spend their time waiting and passing cache lines to each other. Here a
thread takes the next strip, applies each earlier strip to it as soon as that one is finished, and then finishes its
own. The strips depend on the shape alone, so the thread count changes no bit.

Only the calling thread may use the context's compile hook, since it may be holding the GIL. The others ask it to.
"""

from tilewright.backends.cpu.blas.blocks import Block
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import Context
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    call,
    constant,
    either,
    loop,
    minimum,
    repeat,
    return_,
    routine,
    select,
    when,
)
from tilewright.jit.outcome import Outcome
from tilewright.jit.pool import Team, run_team, wait_a_little
from tilewright.jit.scratch import scratch
from tilewright.jit.stopwatch import kernel_phase
from tilewright.jit.system import c_call

_STRIPS_FOR_A_THREAD = 2  # More threads than this allows would wait for the strips before theirs.


class Strips(Record):
    """What an algorithm hands to `run_pipeline`."""

    a: Block
    width: Value
    count: Value
    data: Pointer  # the algorithm's own
    # A function of the request, this record, a strip's number, an earlier one's and a buffer. With its own number in
    # place of the earlier one, it finishes the strip.
    step: Pointer
    buffer_bytes: Value


class _Plea(Record):
    """The arguments of a compile hook, and its answer."""

    request: Pointer
    function: Pointer
    first: Value
    second: Value
    answer: Value


class _Pipeline(Record):
    context: Context  # for the steps. It comes first, so that its hook can find the rest.
    strips: Strips
    request: Request
    buffer: Pointer
    caller: Value
    plea: Value  # the address of one that waits for the caller, or 0
    begun: Value  # strips
    finished: Value
    members_done: Value


def strip_width(side: Value) -> Value:
    """Wide strips make better products, and narrow ones keep more threads busy. The limits suit two Zen 3 cores."""
    return select(side <= 320, 32, select(side <= 1100, 64, 96))


def run_pipeline(request: Request, strips: Strips, buffer: Pointer) -> None:
    """The buffer is for the calling thread. Another that is refused memory of its own takes no strip."""
    pipeline = _Pipeline.local().clear().update(context=request.settings, strips=strips, request=request, buffer=buffer)
    pipeline.update(caller=c_call("pthread_self", returns=INDEX)).context.update(threads=1)
    with when(request.may_compile):
        pipeline.context.compile_hook = _ask_the_caller.pointer()
    threads = minimum(request.settings.threads, strips.count // _STRIPS_FOR_A_THREAD)
    with kernel_phase(strips.count, threads):
        run_team(_take_part.pointer(), pipeline.pointer, threads, request.outcome)


@routine
def _ask_the_caller(request: Request, function: Pointer, first: Value, second: Value) -> Value:
    pipeline, spins = _Pipeline(request.context), Variable(0)
    with when(c_call("pthread_self", returns=INDEX) == pipeline.caller):
        return_(call(pipeline.request.settings.compile_hook, request, function, first, second, returns=INDEX))
    plea = _Plea.local(request=request.pointer, function=function, first=first, second=second)
    with repeat(lambda: ~pipeline.place("plea").replace(0, plea.pointer.address)):
        wait_a_little(spins)
    with repeat(lambda: pipeline.place("plea").atomic_load() == plea.pointer.address):
        wait_a_little(spins)
    return plea.answer


@routine
def _await(pipeline: _Pipeline, me: Value, counter: Pointer, least: Value, heeds_failure: Value) -> None:
    """Wait for a counter to reach `least`. The caller answers pleas before and meanwhile."""
    outcome, spins = pipeline.request.outcome, Variable(0)

    def must_wait() -> Value:
        with when(me == 0), when((address := pipeline.place("plea").atomic_load()) != 0):
            plea = _Plea(Pointer.at(address))
            plea.answer = _ask_the_caller(Request(plea.request), plea.function, plea.first, plea.second)
            pipeline.place("plea").atomic("xchg", 0)
        return (counter.atomic_load() < least) & (outcome.running() | (heeds_failure == 0))

    with repeat(must_wait):
        wait_a_little(spins)
        outcome.poll()


@routine
def _take_part(pipeline: _Pipeline, team: Team, me: Value) -> None:
    with either(me == 0) as (caller, other):
        with caller:
            _take_strips(pipeline, me, pipeline.buffer)
            _await(pipeline, me, pipeline.place("members_done"), team.size - 1, constant(0))
        with other:
            with scratch(pipeline.strips.buffer_bytes, Outcome.local().clear()) as buffer:
                _take_strips(pipeline, me, buffer)
            pipeline.place("members_done").atomic("add", 1)


@routine
def _take_strips(pipeline: _Pipeline, me: Value, buffer: Pointer) -> None:
    request, strips = pipeline.request.private().update(context=pipeline.context.pointer), pipeline.strips
    strip = Variable(pipeline.place("begun").atomic("add", 1))
    with repeat(lambda: (strip < strips.count) & request.outcome.running()):
        with loop(strip + 1) as earlier:
            _await(pipeline, me, pipeline.place("finished"), minimum(earlier + 1, strip), constant(1))
            request.stop_if_failed()
            call(strips.step, request, strips, strip, earlier, buffer)
        pipeline.place("finished").atomic("add", 1)
        strip.set(pipeline.place("begun").atomic("add", 1))
