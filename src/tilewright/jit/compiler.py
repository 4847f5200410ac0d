"""The thin layer over LLVM: optimise a module, then load its machine code or print it."""

import ctypes
import functools
import itertools
import os
import threading
from typing import Any, TypeVar

from llvmlite import binding as llvm
from llvmlite import ir

from tilewright.machine.instruction_sets import InstructionSet

Thing = TypeVar("Thing")

lock = threading.RLock()
# A child that was forked in the middle of another thread's compile would wait for that thread for ever.
# llvmlite has a lock of its own. The hooks run last first, so ours is taken first, as in a compile.
for _held in (llvm.ffi.lib._lock._lock, lock):
    os.register_at_fork(before=_held.acquire, after_in_parent=_held.release, after_in_child=_held.release)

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


def _optimised(module: ir.Module, target: Any) -> Any:
    """Generators unroll and vectorise by themselves, so a few clean-up passes do, in a fraction of -O2's time."""
    module.triple, module.data_layout = target.triple, str(target.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return parsed


def load(module: ir.Module, isa: InstructionSet) -> int:
    """Compile a module and return the address of the function that bears its name."""
    target = _target(isa)
    _engine().add_object_file(llvm.ObjectFileRef.from_data(target.emit_object(_optimised(module, target))))
    _engine().finalize_object()
    return int(_engine().get_function_address(module.name))


def assembly(module: ir.Module, isa: InstructionSet) -> str:
    return str(_target(isa).emit_assembly(_optimised(module, _target(isa))))
