"""Ask the CPU, in generated code, whether it can run an instruction set. A linked library may meet any CPU."""

from tilewright.jit.flow import return_, when
from tilewright.jit.routines import quickly_compiled
from tilewright.jit.values import INDEX, INT, Value, assembly, constant
from tilewright.machine.instruction_sets import InstructionSet

# The leaf, the register and the bit in which x86's `cpuid` shows each feature, from Intel's manual.
_FEATURES = {
    "fma": (1, "cx", 12),
    "osxsave": (1, "cx", 27),
    "f16c": (1, "cx", 29),
    "avx2": (7, "bx", 5),
    "bmi2": (7, "bx", 8),
    "avx512f": (7, "bx", 16),
    "avx512dq": (7, "bx", 17),
    "avx512bw": (7, "bx", 30),
    "avx512vl": (7, "bx", 31),
    "avx512vnni": (7, "cx", 11),
}
_SAVED_REGISTERS = {32: 0x06, 64: 0xE6}  # the bits of XCR0 that the operating system must set, by a vector's bytes


def _ask(instruction: str, register: str, leaf: int = 0) -> Value:
    """One register after an instruction that reads eax and ecx, and may overwrite those, ebx and edx."""
    overwritten = "".join(f",~{{{name}}}" for name in ("ax", "bx", "cx", "dx") if name != register)
    return assembly(f"movl $${leaf}, %eax; xorl %ecx, %ecx; {instruction}", f"={{{register}}}{overwritten}", INT)


@quickly_compiled
def can_run(isa: InstructionSet) -> Value:
    """1 or 0. This routine itself runs on any CPU of the architecture."""
    if isa.features:
        with when(_ask("cpuid", "ax") < max(leaf for leaf, _, _ in _FEATURES.values())):
            return_(0)
        for leaf, register, bit in (_FEATURES[name] for name in ("osxsave", *isa.features)):
            with when((_ask("cpuid", register, leaf) >> bit) & 1 == 0):
                return_(0)
        needed = _SAVED_REGISTERS[isa.vector_bytes]
        return (_ask("xgetbv", "ax") & needed == needed).convert(INDEX)
    return constant(1)
