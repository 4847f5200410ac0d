"""Stand-ins for C functions of any signature, each of which asks one handler where its call should go.

A *thunk* is a function of two instructions. It puts its number into the register that compilers keep for nested
functions, and jumps to code that all thunks share. That code shows the arguments to the handler, and then jumps to the
function that the handler names. So the caller's stack stays as it was, however many arguments lie there.

On 64-bit Linux, integers and pointers travel in one sequence of registers and stack words, and floats in another.
A function may therefore read more of each than its caller has passed.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from tilewright.jit.records import Record
from tilewright.jit.routines import Routine, routine
from tilewright.jit.values import (
    ADDRESS,
    FLOAT64,
    INDEX,
    VOID,
    Pointer,
    Value,
    builder,
    intrinsic,
    stack_array,
    writing,
)

BANK = 64  # thunks that are compiled together
_WORDS, _FLOATS = 16, 4  # that a handler sees
_IS_ARM = os.uname().machine == "aarch64"
_WORDS_IN_REGISTERS = 8 if _IS_ARM else 6
_MOST_WORDS = 48  # of any routine of LAPACK, with the hidden lengths of Fortran's strings
_ANY_RESULT = ir.LiteralStructType([INDEX, FLOAT64, FLOAT64])  # the registers of an integer, a real or a complex number


class Intercepted(Record):
    """One call of a thunk."""

    number: Value
    integers: Pointer  # pointers too
    floats: Pointer  # as float64, of which a float32 fills the low half


def _signature(words: int, returns: Any = VOID) -> ir.FunctionType:
    return ir.FunctionType(returns, [ADDRESS, *[INDEX] * words, *[FLOAT64] * _FLOATS])


@contextmanager
def _function(signature: ir.FunctionType, exported_as: str = "") -> Iterator[ir.Function]:
    """Write one more function beside the present routine."""
    module = builder().module
    function = ir.Function(module, signature, exported_as or module.get_unique_name("thunk"))
    function.linkage = "" if exported_as else "internal"
    function.attributes.add("nounwind")
    function.args[0].add_attribute("nest")
    code = ir.IRBuilder(function.append_basic_block("stack"))
    code.branch(body := function.append_basic_block("start"))
    code.position_at_end(body)
    token = writing.set(code)
    try:
        yield function
    finally:
        writing.reset(token)


def _start_of(function: ir.Function) -> Pointer:
    return Pointer.at(Value(builder().ptrtoint(function, INDEX)))


def _arguments_on_stack() -> Pointer:
    """A thunk must not declare these. Its jump would write them back, over what may be the caller's own variables."""
    name, words_before = ("sponentry", 0) if _IS_ARM else ("addressofreturnaddress", 1)
    return Pointer(intrinsic(name, ADDRESS, [ADDRESS]).ir, INDEX) + words_before


def _jump(target: Pointer, number: Pointer, function: ir.Function) -> None:
    callee = builder().inttoptr(target.address.ir, function.type)
    builder().call(callee, [number.ir, *function.args[1:]], tail="musttail", arg_attrs={0: ["nest"]})
    builder().ret_void()


def write_thunks(
    handler: Callable[[Intercepted], Pointer], numbers: Sequence[int], names: Sequence[str] = ()
) -> list[Pointer]:
    """Beside the present routine, write a thunk for each number. With `names`, a linker sees them under those."""
    with _function(_signature(_WORDS_IN_REGISTERS)) as shared:
        words, floats = stack_array(INDEX, _WORDS), stack_array(FLOAT64, _FLOATS)
        for place, argument in enumerate(map(Value, shared.args[1:])):
            (words + place if place < _WORDS_IN_REGISTERS else floats + (place - _WORDS_IN_REGISTERS))[0] = argument
        for place in range(_WORDS - _WORDS_IN_REGISTERS):
            words[_WORDS_IN_REGISTERS + place] = _arguments_on_stack()[place]
        number = Pointer(shared.args[0])
        _jump(handler(Intercepted.local(number=number.address, integers=words, floats=floats)), number, shared)
    thunks = []
    for index, each in enumerate(numbers):
        with _function(_signature(_WORDS_IN_REGISTERS), names[index] if names else "") as thunk:
            _jump(_start_of(shared), Pointer.at(each), thunk)
        thunks.append(_start_of(thunk))
    return thunks


@routine
def list_bank(handler: Routine[..., Pointer], bank: int, addresses: Pointer) -> None:
    """Store the addresses of the thunks from number `bank * BANK` on."""
    for place, thunk in enumerate(write_thunks(handler, range(bank * BANK, (bank + 1) * BANK))):
        addresses.to(INDEX)[place] = thunk.address


def write_wrapper(write: Callable[[Value, Callable[[Pointer], None]], None]) -> Pointer:
    """A function for a handler to name, whose body is `write(number, call_on)`.

    `call_on(function)` calls a function with the thunk's arguments, and the wrapper returns what that does.
    """
    with _function(_signature(_MOST_WORDS, _ANY_RESULT)) as wrapper:
        results = []

        def call_on(function: Pointer) -> None:
            callee = builder().inttoptr(function.address.ir, wrapper.type)
            results.append(builder().call(callee, wrapper.args, arg_attrs={0: ["nest"]}))

        write(Pointer(wrapper.args[0]).address, call_on)
        builder().ret(*results)
    return _start_of(wrapper)
