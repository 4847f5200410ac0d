"""Make a shared library out of routines, with the system's linker, and give routines data of their own."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from llvmlite import ir

from tilewright.jit import compiler, symbols
from tilewright.jit.routines import Routine
from tilewright.jit.system import CACHE_LINE
from tilewright.jit.values import ADDRESS, BYTE, Pointer, builder
from tilewright.machine.instruction_sets import GENERIC

# The linker must refuse undefined names and text relocations. The library is never unloaded, since idle workers run it.
_OPTIONS = ("-shared", "-Wl,-z,defs,-z,text,-z,nodelete,-z,noexecstack,-z,relro,-z,now", "-pthread", "-lm", "-ldl")


def own_data(content: bytes) -> Pointer:
    """Memory that lasts, starts with these bytes, and belongs to the routine that is being written."""
    module, kind = builder().module, ir.ArrayType(BYTE, len(content))
    variable = ir.GlobalVariable(module, kind, module.get_unique_name("data"))
    variable.initializer, variable.linkage, variable.align = kind(bytearray(content)), "private", 8
    variable.type = ADDRESS
    return Pointer(variable)


def c_string(text: str) -> Pointer:
    return own_data(text.encode() + b"\0")


def find() -> list[str]:
    """The command that links. A C compiler runs the linker, because it knows where the C library's files are."""
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(command[0]):
        raise FileNotFoundError(f"there is no {command[0]} to link with; install gcc, or name a C compiler in CC")
    return command


def link(root: Routine[..., Any], variant: Hashable, exported: Sequence[str]) -> bytes:
    """A library of one routine and all that it calls, in which other programs see only the exported names.

    The routine takes no arguments, and runs when the library is loaded.
    """
    objects = root.objects_for_linker(variant)
    first = next(iter(objects))
    files = {f"{name}.o": each.code for name, each in objects.items()}
    files["symbols.o"] = _zeros({name for each in objects.values() for name in each.outside} & symbols.sizes.keys())
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        for name, code in files.items():
            Path(folder, name).write_bytes(code)
        (script := Path(folder, "exported")).write_text(f"{{ global: {'; '.join(exported)}; local: *; }};")
        inputs, output = [Path(folder, name) for name in sorted(files)], Path(folder, "library.so")
        options = [*_OPTIONS, f"-Wl,-init,{first}", "-Xlinker", f"--version-script={script}", "-o", str(output)]
        done = subprocess.run([*find(), *inputs, *options], capture_output=True, text=True, errors="replace")
        if done.returncode or not output.exists():
            raise OSError(f"{find()[0]} could not link the library: {done.stderr[-500:] or 'it gave no reason'}")
        return output.read_bytes()


def _zeros(names: set[str]) -> bytes:
    """An object file with the memory of these symbols. Zeros take no room in a file."""
    module = ir.Module("symbols")
    for name in sorted(names):
        variable = ir.GlobalVariable(module, kind := ir.ArrayType(BYTE, symbols.sizes[name]), name)
        variable.initializer, variable.align = kind(None), CACHE_LINE
    with compiler.for_linker():
        return compiler.translate(module, GENERIC, is_quick=True)
