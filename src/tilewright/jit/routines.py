"""Native functions, generated on first use and kept for the life of the process.

Parameters annotated `Value`, `Real`, `Pointer` or with a record are passed at run time. Those before them
are known when the code is generated, and each set of their values gives one variant of the routine.
Code is never freed, because another thread may be running it; so variants must be few.
"""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar

from llvmlite import ir

from tilewright.jit import compiler
from tilewright.jit.records import Record, native_type, wrap
from tilewright.jit.values import VOID, Number, Pointer, Type, Value, builder, constant, writing
from tilewright.machine.instruction_sets import GENERIC, InstructionSet
from tilewright.measure.events import phase

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def operand(argument: Number | Pointer | Record) -> Value:
    """Any argument of a call as a plain value."""
    return Value(argument.ir) if isinstance(argument, Pointer | Record) else constant(argument)


class Routine(Generic[Parameters, Result]):
    """A Python function that writes one native function. Calling it, inside another, writes a native call."""

    def __init__(self, write: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, write)
        self._write: Callable[..., Any] = write
        signature = inspect.signature(write)
        annotations = [parameter.annotation for parameter in signature.parameters.values()]
        self._run_time = [annotation for annotation in annotations if native_type(annotation)]
        self._returns = signature.return_annotation
        self._addresses: dict[tuple[Hashable, ...], int] = {}

    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        known = len(arguments) - len(self._run_time)
        target = Pointer.at(self.address(*arguments[:known]))
        result = call(target, *arguments[known:], returns=native_type(self._returns) or VOID)  # type: ignore[arg-type]
        return self._returns and wrap(self._returns, result.ir)  # type: ignore[no-any-return]

    def address(self, *variant: Hashable) -> int:
        """Where the machine code of one variant starts."""
        if variant not in self._addresses:
            with phase("compile"), compiler.lock:
                if variant not in self._addresses:
                    self._addresses[variant] = compiler.load(self._module(variant), _instruction_set(variant))
        return self._addresses[variant]

    def assembly(self, *variant: Hashable) -> str:
        """The machine code of one variant as text. Its instruction set need not be this CPU's."""
        with compiler.lock:
            return compiler.assembly(self._module(variant), _instruction_set(variant))

    def llvm_ir(self, *variant: Hashable) -> str:
        """One variant as it is written, before LLVM's passes."""
        with compiler.lock:
            return str(self._module(variant))

    def _module(self, variant: tuple[Hashable, ...]) -> ir.Module:
        module = ir.Module(compiler.unique_name(self._write.__name__))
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


def _instruction_set(variant: tuple[Hashable, ...]) -> InstructionSet:
    """A kernel's first parameter has an `isa`. Other routines only steer, and run on any CPU."""
    return getattr(variant[0], "isa", GENERIC) if variant else GENERIC


def call(function: Pointer, *arguments: Number | Pointer | Record, returns: Type = VOID) -> Value:
    """Call the native function at an address."""
    operands = [operand(argument).ir for argument in arguments]
    signature = ir.FunctionType(returns, [value.type for value in operands])
    return Value(builder().call(builder().inttoptr(function.address.ir, signature.as_pointer()), operands))
