"""The thin layer over LLVM: optimise a module, turn it into machine code or print that, and load machine code."""

import contextlib
import functools
import mmap
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from tilewright.jit.symbols import immortal
from tilewright.machine import interrupts
from tilewright.machine.instruction_sets import InstructionSet

lock = threading.RLock()
# llvmlite has a lock of its own. The hooks run last first, so ours is taken first, as in a compile.
interrupts.hold_across_forks(llvm.ffi.lib._lock._lock)
interrupts.hold_across_forks(lock)

_ROOM, _ROOM_PER_CHARACTER = 16 << 20, 32  # what a compile may need, with a wide margin, by the length of its IR

_SPARE_MAPPINGS, _LOADS_BETWEEN_COUNTS = 2000, 64  # Each load takes up to three of Linux's memory mappings.

_loads = 0

# While this is set, code is made for the system's linker instead of for this process, and is position-independent.
is_for_linker = ContextVar("tilewright.is_for_linker", default=False)


@contextlib.contextmanager
def for_linker() -> Iterator[None]:
    """Hold the lock, and set `is_for_linker`."""
    with lock:
        token = is_for_linker.set(True)
        try:
            yield
        finally:
            is_for_linker.reset(token)


def _new_target(isa: InstructionSet | None, is_quick: bool = False, is_linked: bool = False) -> Any:
    if isa and isa.architecture not in (None, os.uname().machine):
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    triple = f"{isa.architecture}-unknown-linux-gnu" if isa and isa.architecture else llvm.get_process_triple()
    features = ",".join(f"+{feature}" for feature in isa.features) if isa else ""
    model = {"reloc": "pic", "codemodel": "small"} if is_linked else {"jit": True}
    return llvm.Target.from_triple(triple).create_target_machine(features=features, opt=0 if is_quick else 2, **model)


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
    target = _target(isa, False, False)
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
def translate(module: ir.Module, isa: InstructionSet, is_quick: bool) -> bytes:
    """The module as an object file. A quick translation takes a third of the time, and its code three times as long."""
    optimised = _optimised(module, isa)
    return bytes(_target(isa, is_quick, is_for_linker.get()).emit_object(optimised))


@interrupts.deferred()
def load(objects: Mapping[str, bytes], outside: Mapping[str, int]) -> Sequence[int]:
    """Load object files, each under the name of its function, and return the addresses of those.

    They may call each other and whatever was loaded before. `outside` must have every other name that they use.
    """
    _require_room(_ROOM)
    _require_mappings()
    for name, address in outside.items():
        llvm.add_symbol(name, address)
    for code in objects.values():
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return [_engine().get_function_address(name) for name in objects]


@interrupts.deferred()
def assembly(module: ir.Module, isa: InstructionSet) -> str:
    optimised = _optimised(module, isa)
    return str(_target(isa, False, False).emit_assembly(optimised))
