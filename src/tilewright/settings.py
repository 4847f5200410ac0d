"""What the user asked for: `tw.config` blocks, on top of the TILEWRIGHT_* variables."""

import ctypes
import dataclasses
import functools
import operator
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

ARITHMETICS = ("classical", "guarded", "fast")
INSTRUCTION_SETS = ("avx512", "avx2", "neon", "generic")
MAX_THREADS = 1024


@dataclasses.dataclass(frozen=True)
class Settings:
    """One complete choice. `None` leaves the decision to the machine."""

    threads: int | None = None
    arithmetic: str = "guarded"
    device: str = "cpu"
    isa: str | None = None


def _checked(name: str, value: Any, source: str) -> Any:
    """`value` as the setting `name` holds it. An error names `source`, the place where the user wrote it."""
    if name == "threads":
        try:
            count = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            count = 0
        if 1 <= count <= MAX_THREADS:
            return count
        expected = f"a whole number from 1 to {MAX_THREADS}"
    elif name == "device":
        if isinstance(value, str) and re.fullmatch(r"cpu|cuda(:[0-9]+)?|opencl(:[A-Za-z][^:]*){0,2}(:[0-9]+)?", value):
            return value
        expected = "cpu, cuda[:N] or opencl[:PLATFORM][:TYPE][:N]"
    else:
        choices = ARITHMETICS if name == "arithmetic" else INSTRUCTION_SETS
        if value in choices:
            return value
        expected = "one of " + ", ".join(choices)
    raise ValueError(f"{source} must be {expected}, not {value!r}")


@functools.cache
def from_environment() -> Settings:
    """The settings outside every block. The variables are read once, at first use."""
    variables = {field.name: f"TILEWRIGHT_{field.name.upper()}" for field in dataclasses.fields(Settings)}
    texts = {name: os.environ.get(variable, "").strip() for name, variable in variables.items()}
    return Settings(**{name: _checked(name, text, variables[name]) for name, text in texts.items() if text})


scoped: ContextVar[Settings] = ContextVar("tilewright.settings")
_live: list[None] = []  # an item for each block that some context still holds
# The length of that list. While it is 0, generated code need not take the GIL to look at `scoped`.
live_blocks = ctypes.c_ssize_t.from_address(id(_live) + object.__basicsize__)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_live))


class _Witness:
    """Counts a block for as long as any context holds it: a task that was started in a block may outlive it."""

    __del__ = _live.pop  # Python would drop a Ctrl-C that arrived in a finaliser written in Python.


_witness: ContextVar[_Witness] = ContextVar("tilewright.witness")


def current() -> Settings:
    """The settings in force in this thread or task."""
    return scoped.get(None) or from_environment()


def config(
    *,
    threads: int | str | None = None,
    arithmetic: str | None = None,
    device: str | None = None,
    isa: str | None = None,
) -> AbstractContextManager[Settings]:
    """Change settings inside a `with` block, for this thread or task only, as `numpy.errstate` does.

    A setting that is left out keeps its value.
    """
    given = {"threads": threads, "arithmetic": arithmetic, "device": device, "isa": isa}
    return _block({name: _checked(name, value, name) for name, value in given.items() if value is not None})


@functools.cache
def _shared(settings: Settings) -> Settings:
    """One lasting object for each value, so that generated code can tell settings apart by their address."""
    return settings


@contextmanager
def _block(changes: dict[str, Any]) -> Iterator[Settings]:
    _live.append(None)
    witness = _witness.set(_Witness())
    token = scoped.set(_shared(dataclasses.replace(current(), **changes)))
    try:
        yield scoped.get()
    finally:
        scoped.reset(token)
        _witness.reset(witness)
