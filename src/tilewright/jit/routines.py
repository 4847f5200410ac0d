"""Native functions, generated on first use and kept, in the process and on disk.

Parameters annotated `Value`, `Real`, `Pointer` or with a record are passed at run time. Those before them
are known when the code is generated, and each set of their values gives one variant of the routine.
Code is never freed, because another thread may be running it; so variants must be few.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from llvmlite import ir

from tilewright.jit import cache, compiler, symbols
from tilewright.jit.records import Record, native_type, wrap
from tilewright.jit.values import (
    INDEX,
    VOID,
    Number,
    Pointer,
    Type,
    Value,
    builder,
    coerced,
    constant,
    external,
    writing,
)
from tilewright.machine import interrupts
from tilewright.machine.instruction_sets import GENERIC, InstructionSet
from tilewright.measure.events import phase

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Object(NamedTuple):
    """The machine code of one variant, and the names that it refers to."""

    code: bytes
    callees: tuple[str, ...]  # other routines
    outside: tuple[str, ...]  # see `symbols`


_objects: dict[str, _Object] = {}  # Each has its callees here too. One that has been loaded keeps only its name.
_loaded: dict[str, int] = {}
_serial_numbers = itertools.count()


def operand(argument: Number | Pointer | Record) -> Value:
    """Any argument of a call as a plain value."""
    return Value(argument.ir) if isinstance(argument, Pointer | Record) else constant(argument)


class Routine(Generic[Parameters, Result]):
    """A Python function that writes one native function. Calling it, inside another, writes a native call."""

    def __init__(self, write: Callable[Parameters, Result], is_quick: bool = False) -> None:
        functools.update_wrapper(self, write)
        self._write: Callable[..., Any] = write
        self._is_quick = is_quick
        self._addresses: dict[tuple[Hashable, ...], int] = {}
        # The cache knows only this package's source, so it cannot tell when any other routine has changed.
        self._is_cached = write.__module__.startswith("tilewright.")
        self._identity = f"{write.__module__}.{write.__qualname__}" if self._is_cached else next(_serial_numbers)

    def __repr__(self) -> str:
        return f"routine {self._identity}"

    @functools.cached_property
    def _run_time(self) -> list[Any]:
        """The annotations of the parameters that are passed at run time."""
        return [x.annotation for x in inspect.signature(self._write).parameters.values() if native_type(x.annotation)]

    @property
    def _returns(self) -> Any:
        return self._write.__annotations__["return"]

    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        known = len(arguments) - len(self._run_time)
        passed = [
            x if isinstance(x, Pointer | Record) else coerced(x, native_type(annotation))  # type: ignore[arg-type]
            for x, annotation in zip(arguments[known:], self._run_time, strict=True)
        ]
        result = call(self.pointer(*arguments[:known]), *passed, returns=native_type(self._returns) or VOID)
        return self._returns and wrap(self._returns, result.ir)  # type: ignore[no-any-return]

    def pointer(self, *variant: Hashable) -> Pointer:
        """For generated code: where one variant starts."""
        return external(self._build(variant))

    def address(self, *variant: Hashable) -> int:
        """For Python: where one variant starts. It is compiled or read from the cache, and loaded, if it must be."""
        if variant not in self._addresses:
            self.load([variant])
        return self._addresses[variant]

    def load(self, variants: Sequence[tuple[Hashable, ...]]) -> None:
        """Several variants together, which is quicker than one by one."""
        with phase("compile"), compiler.lock:
            names = [self._build(variant) for variant in variants]
            _load(names)
            self._addresses.update(zip(variants, map(_loaded.__getitem__, names), strict=True))

    def objects_for_linker(self, *variant: Hashable) -> dict[str, _Object]:
        """One variant, and then all that it calls, by name. They are cached apart from the code that Python loads."""
        with compiler.for_linker():
            return _not_loaded([self._build(variant)])

    def _name(self, variant: tuple[Hashable, ...]) -> str:
        """A variant's `repr` must say all that there is to say about it, and the same in every process."""
        return cache.entry_name(self._write.__name__, f"{self._identity}{variant!r}{compiler.is_for_linker.get()}")

    def _build(self, variant: tuple[Hashable, ...]) -> str:
        """Make sure that the variant is among the `_objects`, and return its name."""
        name = self._name(variant)
        if name not in _objects and not (self._is_cached and _read(name)):
            module = self._module(variant)
            used = [x.name for x in module.global_values if isinstance(x, ir.GlobalVariable) and not x.initializer]
            callees, outside = (tuple(each for each in used if (each in _objects) == own) for own in (True, False))
            if missing := [each for each in outside if symbols.resolve(each) is None]:
                raise OSError(f"generated code needs {', '.join(missing)}, which this system does not have")
            _objects[name] = _Object(
                compiler.translate(module, _instruction_set(variant), self._is_quick), callees, outside
            )
            if self._is_cached:
                cache.write(name, tuple(_objects[name]))
        return name

    def assembly(self, *variant: Hashable) -> str:
        """The machine code of one variant as text. Its instruction set need not be this CPU's."""
        with compiler.lock:
            return compiler.assembly(self._module(variant), _instruction_set(variant))

    def llvm_ir(self, *variant: Hashable) -> str:
        """One variant as it is written, before LLVM's passes."""
        with compiler.lock:
            return str(self._module(variant))

    def _module(self, variant: tuple[Hashable, ...]) -> ir.Module:
        module = ir.Module(self._name(variant))
        signature = ir.FunctionType(native_type(self._returns) or VOID, map(native_type, self._run_time))
        function = ir.Function(module, signature, module.name)
        function.attributes.add("nounwind")
        code = ir.IRBuilder(function.append_basic_block("stack"))
        body = function.append_basic_block("start")
        code.branch(body)
        code.position_at_end(body)
        token = writing.set(code)
        try:
            result = self._write(*variant, *map(wrap, self._run_time, function.args))
            code.ret_void() if result is None else code.ret(result.ir)
        finally:
            writing.reset(token)
        return module


routine = Routine


def quickly_compiled(write: Callable[Parameters, Result]) -> Routine[Parameters, Result]:
    """A routine that does so little each time it runs that its time to compile matters more."""
    return Routine(write, is_quick=True)


def _read(name: str) -> bool:
    """Take an object and its callees from the cache. Says whether all of them were there and can be loaded."""
    if name not in _objects and (entry := cache.read(name)):
        found = _Object(*entry)
        if all(map(_read, found.callees)) and all(map(symbols.resolve, found.outside)):
            _objects[name] = found
    return name in _objects


def _not_loaded(names: Sequence[str]) -> dict[str, _Object]:
    """Those of these objects, and of all that they call, that this process has not loaded."""
    waiting, needed = list(names), dict[str, _Object]()
    while waiting:
        if (each := waiting.pop()) not in _loaded and each not in needed:
            needed[each] = _objects[each]
            waiting += needed[each].callees
    return needed


@interrupts.deferred()  # LLVM must not be given the same object twice.
def _load(names: Sequence[str]) -> None:
    if needed := _not_loaded(names):
        outside = {used: symbols.resolve(used) or 0 for each in needed.values() for used in each.outside}
        addresses = compiler.load({each: found.code for each, found in needed.items()}, outside)
        _loaded.update(zip(needed, addresses, strict=True))
        _objects.update(dict.fromkeys(needed, _Object(b"", (), ())))


def this_routine() -> Pointer:
    """Where the routine that is being written starts."""
    return Pointer.at(Value(builder().ptrtoint(builder().function, INDEX)))


def _instruction_set(variant: tuple[Hashable, ...]) -> InstructionSet:
    """A kernel's first parameter has an `isa`. Other routines only steer, and run on any CPU."""
    return getattr(variant[0], "isa", GENERIC) if variant else GENERIC


def call(function: Pointer, *arguments: Number | Pointer | Record, returns: Type = VOID) -> Value:
    """Call the native function at an address."""
    operands = [operand(argument).ir for argument in arguments]
    signature = ir.FunctionType(returns, [value.type for value in operands])
    return Value(builder().call(builder().inttoptr(function.address.ir, signature.as_pointer()), operands))
