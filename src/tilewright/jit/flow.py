"""Run-time control flow, written as `with` blocks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tilewright.jit.values import Number, Pointer, Value, Variable, builder, constant, minimum

Block = AbstractContextManager[None]


def when(condition: Value) -> Block:
    """Run the block if `condition` holds."""
    block: Block = builder().if_then(condition.ir)
    return block


def either(condition: Value) -> AbstractContextManager[tuple[Block, Block]]:
    """`with either(condition) as (then, otherwise)` gives two blocks, of which one runs."""
    blocks: AbstractContextManager[tuple[Block, Block]] = builder().if_else(condition.ir)
    return blocks


@contextmanager
def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """Run the block while `condition()` holds."""
    code = builder()
    test, body, done = (code.append_basic_block(name) for name in ("test", "body", "done"))
    code.branch(test)
    code.position_at_end(test)
    code.cbranch(condition().ir, body, done)
    code.position_at_end(body)
    yield
    code.branch(test)
    code.position_at_end(done)


@contextmanager
def loop(
    stop: Number, start: Number = 0, step: Number = 1, only_while: Callable[[], Value] | None = None
) -> Iterator[Value]:
    """Run the block for each index in `range(start, stop, step)`, with a positive step."""
    index = Variable(start)
    with repeat(lambda: (index < stop) & only_while() if only_while else index < stop):
        yield Value(index.ir)
        index.add(step)


@contextmanager
def spans(total: Value, size: Number, only_while: Callable[[], Value] | None = None) -> Iterator[tuple[Value, Value]]:
    """Cut `total` into pieces of `size` and run the block on the start and length of each."""
    with loop(total, step=size, only_while=only_while) as start:
        yield start, minimum(total - start, size)


def return_(result: Number | Pointer | None = None) -> None:
    """Return from the routine. This must end its block."""
    if result is None:
        builder().ret_void()
    else:
        builder().ret((result if isinstance(result, Pointer) else constant(result)).ir)
