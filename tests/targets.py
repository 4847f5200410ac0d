"""The instruction sets whose code can be listed here. x86's kernels hold assembly, which only x86's LLVM can parse."""

import platform

from tilewright.machine.instruction_sets import INSTRUCTION_SETS

LISTABLE = {name for name, isa in INSTRUCTION_SETS.items() if isa.architecture in ("aarch64", platform.machine())}
