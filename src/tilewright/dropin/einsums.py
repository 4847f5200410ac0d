"""Redirect `np.einsum` and `np.tensordot`. A native test lets small calls pass, so that they cost what they did."""

import functools
import importlib
from typing import Any

import numpy as np

from tilewright.dropin.interception import FunctionInterception, Interception, is_array
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Value,
    Variable,
    compiler,
    constant,
    either,
    loop,
    maximum,
    minimum,
    repeat,
    return_,
    routine,
    select,
    when,
)
from tilewright.jit.arrays import Array, type_of
from tilewright.jit.symbols import python_object
from tilewright.jit.system import c_call
from tilewright.machine import interrupts
from tilewright.measure import events, workloads

_LEAST_TERMS = 2**16  # as `contractions.LEAST_TERMS`, which is not imported yet
_LEAST_ELEMENTS = 2**17  # in the operands of a `tensordot`; fewer are quickly copied, and then reach us through `dot`
_STR = python_object("str", str)


@functools.cache
def contractions() -> Any:
    """The package that does the work, which most programs never need."""
    with interrupts.deferred(), compiler.lock:  # Neither Ctrl-C nor a fork may leave it half imported.
        return importlib.import_module("tilewright.products.contractions")


class _EinsumRedirect(FunctionInterception):
    def make_trial_call(self) -> None:
        np.einsum("", 0)

    def answer(self, /, *arguments: Any, **keywords: Any) -> Any:
        return contractions().try_einsum(*arguments, **keywords)


class _TensordotRedirect(FunctionInterception):
    def make_trial_call(self) -> None:
        np.tensordot(0, 0, 0)

    def answer(self, /, *arguments: Any, **keywords: Any) -> Any:
        a, b, *rest = arguments
        axes = [*rest, *keywords.values()] or [2]
        if len(axes) > 1 or keywords.keys() - {"axes"}:
            return NotImplemented
        return contractions().try_tensordot(np.asarray(a), np.asarray(b), axes[0])


def redirects() -> list[Interception]:
    tensordot, einsum = (getattr(function, "__wrapped__", None) for function in (np.tensordot, np.einsum))
    return [
        _TensordotRedirect("tensordot", tensordot, _has_large_operands, workloads.tensor_product),
        _EinsumRedirect("einsum", einsum, _has_many_terms, _einsum_signature),
    ]


def _einsum_signature(arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> events.Signature:
    signature: events.Signature = contractions().signature(arguments, keywords, result)
    return signature


def _size(array: Array, start: Value | int, stop: Value) -> Value:
    """The product of some of the lengths, as a float64, which cannot wrap round."""
    product = Variable(constant(1, FLOAT64))
    with loop(stop, start) as axis:
        product.set(product * array.shape.to(INDEX)[axis])
    return product


@routine
def _has_large_operands(arguments: Pointer, count: Value) -> Value:
    with when(count < 2):
        return_(0)
    with when(~is_array(arguments.to(INDEX)[0]) | ~is_array(arguments.to(INDEX)[1])):
        return_(0)
    a, b = (_size(array, 0, array.dimensions) for array in (Array.item(arguments, index) for index in range(2)))
    return (a + b >= _LEAST_ELEMENTS).convert(INDEX)


@routine
def _has_many_terms(arguments: Pointer, count: Value) -> Value:
    """Multiply the lengths of the distinct labels, or with sublists those of all axes. Any mistake is harmless."""
    with when(count < 3):
        return_(0)
    objects, text, terms, seen = arguments.to(INDEX), Variable(0), Variable(constant(1, FLOAT64)), Variable(0)
    with when(type_of(objects[0]) == _STR.address):
        text.set(c_call("PyUnicode_AsUTF8", objects[0], returns=INDEX))
        with when(text == 0):
            c_call("PyErr_Clear")
            return_(0)
    with loop(count) as index:
        end = Variable(text)
        with when((text != 0) & (index > 0)):
            with repeat(lambda: (_character(end) != 0) & (_character(end) != ord(",")) & (_character(end) != ord("-"))):
                end.add(1)
        with when(is_array(objects[index])), either(text == 0) as (with_sublists, with_text):
            with with_sublists:
                terms.set(terms * _size(array := Array.item(arguments, index), 0, array.dimensions))
            with with_text:
                _count_new_labels(Array.item(arguments, index), text, end, seen, terms)
        with when(text != 0):
            text.set(select(_character(end) == ord(","), end + (index > 0).convert(INDEX), end))
    return (terms >= _LEAST_TERMS).convert(INDEX)


def _character(address: Value) -> Value:
    return Pointer.at(address)[0].convert(INDEX)


def _count_new_labels(array: Array, start: Value, end: Value, seen: Variable, terms: Variable) -> None:
    """`seen` has a bit for each letter, and bit 0 for the ellipsis, which counts as one label."""
    axis = Variable(0)
    with loop(end, start, only_while=lambda: axis < array.dimensions) as place:
        character = _character(place)
        before = _character(maximum(place - 1, start))
        with when((character >= ord("A")) | ((character == ord(".")) & ((place == start) | (before != ord("."))))):
            is_letter = character != ord(".")
            stop = select(is_letter, axis + 1, minimum(array.dimensions - (end - place - 3), array.dimensions))
            length, bit = _size(array, axis, stop), 1 << select(is_letter, character & 63, 0)
            with when((seen & bit == 0) & (length > 1)):
                terms.set(terms * length)
                seen.set(seen | bit)
            axis.set(maximum(stop, axis))
