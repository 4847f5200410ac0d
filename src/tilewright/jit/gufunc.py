"""Real NumPy gufuncs around generated loops, made through NumPy's C API with no compiler.

NumPy then does the broadcasting, casting, `out=` and floating-point error reports. The structure and the
table indices below are part of the NumPy 2 ABI (numpy/ufuncobject.h and numpy/__ufunc_api.h).
"""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_void_p

import numpy as np

from tilewright.jit.symbols import immortal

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


_matmul = _Ufunc.from_address(id(np.matmul))
_numpy_loops = {types[0]: _matmul.functions[index] for index, types in enumerate(np.matmul.types)}


def _api(index: int) -> int:
    unwrap = ctypes.PYFUNCTYPE(POINTER(c_void_p), ctypes.py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(unwrap(np._core._multiarray_umath._UFUNC_API, None)[index])  # type: ignore[attr-defined]


def numpy_loops() -> dict[str, int]:
    """The addresses of the loops that `np.matmul` came with, by the character of their dtype."""
    return dict(_numpy_loops)


def replace_loop(ufunc: np.ufunc, character: str, loop: int) -> int:
    """Give a ufunc another loop for operands that all have one dtype. Returns the old one, or 0 if there is none."""
    signature = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_void_p, c_void_p, POINTER(c_void_p))
    types = (c_int * ufunc.nargs)(*[np.dtype(character).num] * ufunc.nargs)
    previous = c_void_p()
    signature(_api(_REPLACE_LOOP_BY_SIGNATURE))(ufunc, loop, types, previous)
    return previous.value or 0


def product_gufunc(name: str, cores: Sequence[str], loops: Mapping[str, int], *, reads_output: bool) -> np.ufunc:
    """A gufunc that treats dtypes and overlap as `np.matmul` does. The last of `cores` is its output's."""
    functions = (c_void_p * len(loops))(*loops.values())
    data = (c_void_p * len(loops))()
    types = bytes(np.dtype(character).num for character in loops for _ in cores)
    title, signature = name.encode(), f"{','.join(cores[:-1])}->{cores[-1]}".encode()
    immortal((functions, data, types, title))  # NumPy keeps the pointers

    parameters = (c_void_p, c_void_p, c_char_p, c_int, c_int, c_int, c_int, c_char_p, c_char_p, c_int, c_char_p)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)(_api(_FROM_FUNC_AND_DATA_AND_SIGNATURE))
    inputs = len(cores) - 1
    gufunc: np.ufunc = create(functions, data, types, len(loops), inputs, 1, _NO_IDENTITY, title, None, 0, signature)

    fields = _Ufunc.from_address(id(gufunc))
    fields.type_resolver = _matmul.type_resolver
    # By default NumPy takes `out=a` for a harmless element-wise overlap, and makes no copy.
    fields.op_flags[inputs] = _matmul.op_flags[2] ^ (_READ_WRITE | _WRITE_ONLY if reads_output else 0)
    return gufunc
