"""Tell whether a function would trace as it did before, far more quickly than by tracing it.

A watch lists every global, closure cell and module attribute that the function and its helpers can name. If all of
them hold things that cannot change, the trace stands while each still holds the same object. A function that can
reach anything else, such as a list, an array or an object, is traced at every call.
"""

import contextlib
import dis
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_IMMUTABLE = (bool, int, float, str, range, type(None), np.ufunc)
_PURE_BUILTINS = frozenset(
    "abs all any bool dict divmod enumerate float int len list map max min pow range reversed round sorted sum tuple "
    "zip".split()
)
_PURE_MODULES = ("math", "_operator", "itertools", "tilewright.stencils.language")
_PURE_FUNCTIONS: tuple[object, ...] = (np.where, np.clip, np.float32, np.float64)
_UNFOLLOWED = ("IMPORT_NAME", "STORE_GLOBAL", "LOAD_NAME")


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


@functools.lru_cache(256)
def _names(code: CodeType) -> tuple[set[str], set[str]] | None:
    """The globals and the attributes that the code reads, or None if it has other ways to the world outside."""
    steps = [step for inner in _code_objects(code) for step in dis.get_instructions(inner)]
    if any(step.opname in _UNFOLLOWED for step in steps):
        return None
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}, attributes


def random_states(function: Callable[..., Any]) -> bytes:
    """The states of the global random generators, and of those among the function's own globals and closure."""
    generators: list[Any] = [random.getstate()]
    if numpy_random := sys.modules.get("numpy.random"):
        generators.append(numpy_random.get_state())
    if isinstance(function, FunctionType):
        kinds = (random.Random, *((numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()))
        named = [function.__globals__.get(name) for code in _code_objects(function.__code__) for name in code.co_names]
        with contextlib.suppress(ValueError):  # an empty cell
            named += [cell.cell_contents for cell in function.__closure__ or ()]
        generators += [value for value in named if type(value) in kinds]
    return pickle.dumps(generators)


class Watch:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._watched: list[tuple[Callable[[], Any], Any]] = []
        self._holders: list[ModuleType | FunctionType] = []
        self._attributes: set[str] = set()
        try:
            self.complete = self._is_fixed(function) and self._attributes_are_fixed()
        except ValueError:  # an empty cell
            self.complete = False

    def unchanged(self) -> bool:
        for reader, value in self._watched:
            if reader() is not value:
                return False
        return self.complete

    def _watch(self, reader: Callable[..., Any], *arguments: Any) -> Any:
        self._watched.append((functools.partial(reader, *arguments), value := reader(*arguments)))
        return value

    def _is_fixed(self, value: Any) -> bool:
        if type(value) in _IMMUTABLE or isinstance(value, np.number | np.bool_):
            return True
        if type(value) is tuple:
            return all(map(self._is_fixed, value))
        if any(value is known for known in (*_PURE_FUNCTIONS, *self._holders)):
            return True
        if isinstance(value, BuiltinFunctionType | FunctionType | type) and value.__module__ in _PURE_MODULES:
            return True
        if type(value) is ModuleType and "__getattr__" in vars(value) and value is not np:
            return False
        if type(value) is ModuleType or type(value) is FunctionType:
            self._holders.append(value)
            return isinstance(value, ModuleType) or self._reads_fixed_values(value)
        return False

    def _reads_fixed_values(self, function: FunctionType) -> bool:
        names = _names(self._watch(getattr, function, "__code__"))
        if names is None or function.__kwdefaults__:
            return False
        self._attributes |= names[1]
        values = [self._watch(function.__globals__.get, name) for name in names[0]]
        values += [self._watch(getattr, cell, "cell_contents") for cell in function.__closure__ or ()]
        values += [self._watch(getattr, function, "__defaults__")] if function.__defaults__ else []
        return names[0] - function.__globals__.keys() <= _PURE_BUILTINS and all(map(self._is_fixed, values))

    def _attributes_are_fixed(self) -> bool:
        """Any attribute that is named anywhere may be taken from any module or function, which may lead to more."""
        if any(name.startswith("__") for name in self._attributes):
            return False
        seen: set[tuple[Any, str]] = set()
        while pairs := {(holder, name) for holder in self._holders for name in self._attributes} - seen:
            seen |= pairs
            # NumPy gains some of its submodules only when they are first used.
            present = [(vars(holder), name) for holder, name in pairs if name in vars(holder) or holder is np]
            if not all(self._is_fixed(self._watch(space.get, name)) for space, name in present):
                return False
        return True
