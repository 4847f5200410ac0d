"""Python imports this at start-up in each process under `tilewright run`. It accelerates NumPy once that is imported.

Waiting for the import lets a program set variables such as OMP_NUM_THREADS first, and costs other programs nothing.
A program may start any other Python, so this file keeps to the syntax of Python 3.6.
"""

import atexit
import functools
import gc
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_began = time.perf_counter()


class _Watcher:
    """An import hook. tilewright imports NumPy, so it waits for whichever of the two the program asks for first."""

    busy = False

    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        if self.busy or name not in ("numpy", "tilewright"):
            return None
        self.busy = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.busy = False
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self.load, spec.loader)  # type: ignore[method-assign]
        return spec

    def load(self, loader: Any, module: ModuleType) -> None:
        del loader.exec_module
        self.busy = True
        try:
            loader.exec_module(module)
        finally:
            self.busy = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            _accelerate()


def _accelerate() -> None:
    is_collecting = gc.isenabled()
    gc.disable()  # An import makes many objects and no garbage.
    try:
        import tilewright
    finally:
        if is_collecting:
            gc.enable()
    try:
        tilewright.accelerate()
    except (RuntimeError, ValueError) as refusal:
        sys.stderr.write(f"tilewright: {refusal}\n")
        raise SystemExit(2) from None
    if _is_profiled():
        from tilewright.measure import program

        program.start(_began)


def _is_profiled() -> bool:
    return os.environ.get("_TILEWRIGHT_PROFILE") == str(os.getpid())


def _report() -> None:
    program = sys.modules.get("tilewright.measure.program")
    if program:
        program.write(program.take_report())
    elif _is_profiled():
        os.write(2, b"tilewright took none of the program's time: 0.0%\n")


def _stand_aside() -> None:
    """Leave the path as it would have been, and run the sitecustomize that this one hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = this


if os.environ.get("_TILEWRIGHT_PREFIX") == sys.prefix:  # another environment may not have tilewright
    sys.meta_path.insert(0, _Watcher())
    if _is_profiled():
        atexit.register(_report)  # first, and so after the program's own handlers
_stand_aside()
