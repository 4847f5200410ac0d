"""Real NumPy gufuncs around generated loops, made through NumPy's C API with no compiler.

NumPy then does the broadcasting, casting, `out=` and floating-point error reports. The structure and the
table indices below are part of the NumPy 2 ABI (numpy/ufuncobject.h and numpy/__ufunc_api.h).
"""

import ctypes
import itertools
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_void_p

import numpy as np

from tilewright.jit.symbols import immortal
from tilewright.jit.values import INDEX, Pointer, Value

# The named tuples that `numpy.linalg` returns, which it does not export.
QRResult, SlogdetResult = np.linalg._linalg.QRResult, np.linalg._linalg.SlogdetResult

_REPLACE_LOOP_BY_SIGNATURE, _FROM_FUNC_AND_DATA_AND_SIGNATURE = 30, 31
_NO_IDENTITY = -1
_READ_WRITE, _WRITE_ONLY = 0x10000, 0x40000


class _Ufunc(ctypes.Structure):
    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("counts_and_identity", c_int * 4),
        ("functions", POINTER(c_void_p)),
        ("data", POINTER(c_void_p)),
        ("ntypes_and_reserved", c_int * 2),
        ("name_to_userloops", c_void_p * 6),
        ("core_counts", c_int * 2),
        ("core_tables", c_void_p * 4),
        ("type_resolver", c_void_p),
        ("dict_to_reserved", c_void_p * 3),
        ("op_flags", POINTER(c_uint32)),
    )


def loops_of(ufunc: np.ufunc) -> dict[str, int]:
    """The addresses of the loops that it has now, by the character of the first operand's dtype."""
    return {types[0]: _Ufunc.from_address(id(ufunc)).functions[index] for index, types in enumerate(ufunc.types)}


_matmul, _numpy_loops = _Ufunc.from_address(id(np.matmul)), loops_of(np.matmul)


def _api(index: int) -> int:
    unwrap = ctypes.PYFUNCTYPE(POINTER(c_void_p), ctypes.py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(unwrap(np._core._multiarray_umath._UFUNC_API, None)[index])  # type: ignore[attr-defined]


def numpy_loops() -> dict[str, int]:
    """The addresses of the loops that `np.matmul` came with, by the character of their dtype."""
    return dict(_numpy_loops)


def replace_loop(ufunc: np.ufunc, character: str, loop: int) -> int:
    """Give a ufunc another loop for inputs of one dtype. Returns the old one, or 0 if there is none."""
    signature = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_void_p, c_void_p, POINTER(c_void_p))
    listed = (each.replace("->", "") for each in ufunc.types if each.startswith(character * ufunc.nin))
    types = (c_int * ufunc.nargs)(*(np.dtype(each).num for each in next(listed, character * ufunc.nargs)))
    previous = c_void_p()
    signature(_api(_REPLACE_LOOP_BY_SIGNATURE))(ufunc, loop, types, previous)
    return previous.value or 0


def read_operands(
    cores: Sequence[str], operands: Pointer, dimensions: Pointer, steps: Pointer
) -> list[tuple[Pointer, Value, list[tuple[Value, Value]]]]:
    """From a loop's arguments: each operand's address, its step along the stack, and each core axis's length and step.

    NumPy lists the axes in order of appearance, and the steps of the stack before those of the cores.
    """
    operands, dimensions, steps = (table.to(INDEX) for table in (operands, dimensions, steps))
    lengths = {axis: dimensions[1 + index] for index, axis in enumerate(dict.fromkeys("".join(cores)))}
    places = itertools.count(len(cores))
    return [
        (Pointer.at(operands[index]), steps[index], [(lengths[axis], steps[next(places)]) for axis in axes])
        for index, axes in enumerate(cores)
    ]


def new_gufunc(name: str, signature: str, loops: Mapping[str, int]) -> np.ufunc:
    """Each loop is listed under the characters of all its operands' dtypes."""
    functions = (c_void_p * len(loops))(*loops.values())
    data = (c_void_p * len(loops))()
    types, title = bytes(np.dtype(character).num for character in "".join(loops)), name.encode()
    immortal((functions, data, types, title))  # NumPy keeps the pointers

    parameters = (c_void_p, c_void_p, c_char_p, c_int, c_int, c_int, c_int, c_char_p, c_char_p, c_int, c_char_p)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)(_api(_FROM_FUNC_AND_DATA_AND_SIGNATURE))
    counts = len(loops), *(cores.count("(") for cores in signature.split("->"))
    gufunc: np.ufunc = create(functions, data, types, *counts, _NO_IDENTITY, title, None, 0, signature.encode())
    return gufunc


def product_gufunc(name: str, cores: Sequence[str], loops: Mapping[str, int], *, reads_output: bool) -> np.ufunc:
    """A gufunc that treats dtypes and overlap as `np.matmul` does. The last of `cores` is its output's."""
    inputs, signature = len(cores) - 1, f"{','.join(cores[:-1])}->{cores[-1]}"
    gufunc = new_gufunc(name, signature, {character * len(cores): loop for character, loop in loops.items()})
    fields = _Ufunc.from_address(id(gufunc))
    fields.type_resolver = _matmul.type_resolver
    # By default NumPy takes `out=a` for a harmless element-wise overlap, and makes no copy.
    fields.op_flags[inputs] = _matmul.op_flags[2] ^ (_READ_WRITE | _WRITE_ONLY if reads_output else 0)
    return gufunc
