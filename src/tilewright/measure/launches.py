"""Back ends announce what they launch and copy, at the place where they do it. Usually nobody is listening."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias

Topic: TypeAlias = Literal["kernel", "verdict", "upload", "download", "copy", "block", "slabs"]
Heard: TypeAlias = defaultdict[Topic, list[Any]]

_heard: ContextVar[Heard | None] = ContextVar("tilewright.launches", default=None)


def announce(topic: Topic, fact: object) -> None:
    if (heard := _heard.get()) is not None:
        heard[topic].append(fact)


@contextmanager
def listening() -> Iterator[Heard]:
    """Collect, in order, what this thread announces during the block."""
    token = _heard.set(heard := defaultdict[Topic, list[Any]](list))
    try:
        yield heard
    finally:
        _heard.reset(token)
