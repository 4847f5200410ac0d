"""The thin layer over LLVM: optimise a module, then load its machine code or print it."""

import contextlib
import ctypes
import functools
import itertools
import mmap
import threading
from pathlib import Path
from typing import Any, TypeVar

from llvmlite import binding as llvm
from llvmlite import ir

from tilewright.machine import interrupts
from tilewright.machine.instruction_sets import InstructionSet

Thing = TypeVar("Thing")

lock = threading.RLock()
# llvmlite has a lock of its own. The hooks run last first, so ours is taken first, as in a compile.
interrupts.hold_across_forks(llvm.ffi.lib._lock._lock)
interrupts.hold_across_forks(lock)

_ROOM, _ROOM_PER_CHARACTER = 16 << 20, 32  # what a compile may need, with a wide margin, by the length of its IR

_SPARE_MAPPINGS, _LOADS_BETWEEN_COUNTS = 2000, 64  # Each load takes up to three of Linux's memory mappings.

_loads = 0
_serial_numbers = itertools.count()


def immortal(thing: Thing) -> Thing:
    """Never free an object that generated code uses, not even at exit, when idle workers are still running."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def unique_name(stem: str) -> str:
    return f"tilewright_{stem}_{next(_serial_numbers)}"


def _new_target(isa: InstructionSet | None) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    triple = f"{isa.architecture}-unknown-linux-gnu" if isa and isa.architecture else llvm.get_process_triple()
    features = ",".join(f"+{feature}" for feature in isa.features) if isa else ""
    return llvm.Target.from_triple(triple).create_target_machine(features=features, opt=2, jit=True)


_target = functools.cache(_new_target)


@functools.cache
def _engine() -> Any:
    return immortal(llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target(None)))


def _require_room(size: int) -> None:
    """LLVM aborts the process when it is refused memory."""
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError(f"there is no room to compile a kernel, which may take {size >> 20} MiB") from None


def _require_mappings() -> None:
    """LLVM crashes when Linux refuses it a mapping, and the program itself needs some too."""
    global _loads
    if _loads % _LOADS_BETWEEN_COUNTS == _LOADS_BETWEEN_COUNTS - 1:
        with contextlib.suppress(OSError):
            limit = int(Path("/proc/sys/vm/max_map_count").read_text())
            if Path("/proc/self/maps").read_bytes().count(b"\n") > limit - _SPARE_MAPPINGS:
                raise MemoryError(
                    f"there is no room for another kernel: after {_loads} of them, the process is near its limit of "
                    f"{limit} memory mappings. A stencil needs a new kernel whenever its offsets or formula change"
                )
    _loads += 1


def _optimised(module: ir.Module, isa: InstructionSet) -> Any:
    """Generators unroll and vectorise by themselves, so a few clean-up passes do, in a fraction of -O2's time."""
    _require_room(_ROOM)
    target = _target(isa)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    _require_room(_ROOM + _ROOM_PER_CHARACTER * len(text := str(module)))
    parsed = llvm.parse_assembly(text)
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return parsed


@interrupts.deferred()
def load(module: ir.Module, isa: InstructionSet) -> int:
    """Compile a module and return the address of the function that bears its name."""
    _require_mappings()
    optimised = _optimised(module, isa)
    _engine().add_object_file(llvm.ObjectFileRef.from_data(_target(isa).emit_object(optimised)))
    _engine().finalize_object()
    return int(_engine().get_function_address(module.name))


@interrupts.deferred()
def assembly(module: ir.Module, isa: InstructionSet) -> str:
    optimised = _optimised(module, isa)
    return str(_target(isa).emit_assembly(optimised))
