"""Learn the status with which the program is exiting, before its exit handlers run.

Python passes an uncaught `SystemExit` to no hook, and tells exit handlers no status. But it reads the exception's
`code` attribute to find the status, and that is the only read of it with no Python frame on the stack. So `code`
becomes a property that reports such a read. A subclass would not do: programs raise `SystemExit` itself.
"""

import ctypes
import gc
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn


def watch(listener: Callable[[object], None]) -> None:
    """Call `listener` with the code of the `SystemExit` that ends the program, if one does."""
    slot = vars(SystemExit)["code"]

    def read_code(error: SystemExit) -> Any:
        code = slot.__get__(error)
        if (frame := inspect.currentframe()) and not frame.f_back:
            listener(code)
        return code

    # A built-in class refuses assignment, so this writes to the dictionary behind its read-only view.
    (attributes,) = gc.get_referents(vars(SystemExit))
    attributes["code"] = property(read_code, slot.__set__, slot.__delete__, slot.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):
        _make_exit_raise_an_instance()


def _make_exit_raise_an_instance() -> None:
    """In Python 3.11, `sys.exit` passes its status on with no exception object, unless something catches it."""
    original = sys.exit

    def exit(status: Any = None, /) -> NoReturn:
        try:
            original(status)
        except SystemExit:
            raise

    for module in list(sys.modules.values()):  # `sys` itself, and any that has run `from sys import exit`
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            names.update({name: exit for name, value in list(names.items()) if value is original})
