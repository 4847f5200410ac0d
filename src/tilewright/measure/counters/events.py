"""The names of events, and how each is spelt to the kernel on each processor."""

from typing import NamedTuple

HARDWARE, SOFTWARE, CACHE, RAW = 0, 1, 3, 4  # perf_event_attr.type


class Code(NamedTuple):
    type: int
    config: int


Parts = dict[Code, int]  # an event is the sum of these counters, each times its weight


def _misses(cache: int) -> Code:
    return Code(CACHE, cache | 1 << 16)  # the middle byte, 0, selects reads


CYCLES, INSTRUCTIONS, BRANCHES = Code(HARDWARE, 0), Code(HARDWARE, 1), Code(HARDWARE, 4)
_SWITCHES, _MIGRATIONS = Code(SOFTWARE, 3), Code(SOFTWARE, 4)
IN_KERNEL = (_SWITCHES, _MIGRATIONS)  # these happen only there, so a count of user code would always be 0

# The kernel itself translates these for each processor.
PORTABLE = {
    "PAPI_TOT_CYC": CYCLES,
    "PAPI_REF_CYC": Code(HARDWARE, 9),
    "PAPI_TOT_INS": INSTRUCTIONS,
    "PAPI_BR_INS": BRANCHES,
    "PAPI_BR_MSP": Code(HARDWARE, 5),
    "PAPI_L1_DCM": _misses(0),
    "PAPI_L1_ICM": _misses(1),
    "PAPI_L3_LDM": _misses(2),
    "PAPI_TLB_DM": _misses(3),
    "PAPI_TLB_IM": _misses(4),
    "task-clock": Code(SOFTWARE, 1),
    "cpu-clock": Code(SOFTWARE, 0),
    "page-faults": Code(SOFTWARE, 2),
    "minor-faults": Code(SOFTWARE, 5),
    "major-faults": Code(SOFTWARE, 6),
    "context-switches": _SWITCHES,
    "cpu-migrations": _MIGRATIONS,
    "alignment-faults": Code(SOFTWARE, 7),
    "emulation-faults": Code(SOFTWARE, 8),
}
ALIASES = {
    "cycles": "PAPI_TOT_CYC",
    "instructions": "PAPI_TOT_INS",
    "branches": "PAPI_BR_INS",
    "branch-misses": "PAPI_BR_MSP",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}
NAMES = ("PAPI_FP_OPS", "PAPI_DP_OPS", "PAPI_SP_OPS", "PAPI_L2_DCM", "PAPI_L2_TCM", "PAPI_L3_TCM", *PORTABLE)


def _x86(event: int, weights: dict[int, int]) -> Parts:
    return {Code(RAW, mask << 8 | event): weight for mask, weight in weights.items()}


def _intel(vector_bits: int) -> dict[str, Parts]:
    """FP_ARITH_INST_RETIRED counts instructions, an FMA twice. Its mask has a bit for each width and precision."""
    widths = [bits for bits in (0, 128, 256, 512) if bits <= vector_bits]
    double = {1 << 2 * place: bits // 64 or 1 for place, bits in enumerate(widths)}
    single = {2 << 2 * place: bits // 32 or 1 for place, bits in enumerate(widths)}
    both = double | single  # masks of equal weight share a counter
    merged = {sum(mask for mask in both if both[mask] == weight): weight for weight in both.values()}
    return {
        "PAPI_FP_OPS": _x86(0xC7, merged),
        "PAPI_DP_OPS": _x86(0xC7, double),
        "PAPI_SP_OPS": _x86(0xC7, single),
        "PAPI_L2_TCM": _x86(0x2E, {0x4F: 1}),  # LONGEST_LAT_CACHE.REFERENCE: what reaches L3 has missed L2
        "PAPI_L3_TCM": _x86(0x2E, {0x41: 1}),  # LONGEST_LAT_CACHE.MISS
    }


def _zen(mask: int) -> dict[str, Parts]:
    """RETIRED_SSE_AVX_FLOPS counts operations. L3 has counters of its own, which know nothing of threads."""
    return {
        "PAPI_FP_OPS": _x86(0x03, {mask: 1}),
        "PAPI_L2_DCM": _x86(0x64, {0x08: 1}),  # the data cache's requests that miss L2
        "PAPI_L2_TCM": _x86(0x64, {0x09: 1}),  # and the instruction cache's
    }


def _neoverse(vector_bits: int) -> dict[str, Parts]:
    """FP_SCALE_OPS_SPEC counts SVE's operations as if vectors had 128 bits, and FP_FIXED_OPS_SPEC all others."""
    return {"PAPI_FP_OPS": {Code(RAW, 0x80C0): vector_bits // 128, Code(RAW, 0x80C1): 1}}


# By LLVM's name for the core. On a hybrid CPU they hold for the performance cores only.
NATIVE = {
    core: events
    for cores, events in (
        ("broadwell skylake alderlake raptorlake meteorlake", _intel(256)),
        ("skylake-avx512 cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake", _intel(512)),
        ("sapphirerapids emeraldrapids graniterapids", _intel(512)),
        ("znver1", _zen(0xFF) | {"PAPI_DP_OPS": _x86(0x03, {0xF0: 1}), "PAPI_SP_OPS": _x86(0x03, {0x0F: 1})}),
        ("znver2 znver3 znver5", _zen(0x0F)),
        ("znver4", _zen(0x1F)),
        ("neoverse-n2 neoverse-n3 neoverse-v2 neoverse-v3", _neoverse(128)),
        ("neoverse-v1", _neoverse(256)),
        ("a64fx", _neoverse(512)),
    )
    for core in cores.split()
}


def check(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"give each event's name as a string of its own, not a {type(name).__name__}")
    if name not in NAMES and name not in ALIASES:
        import difflib

        known = {each.lower(): each for each in (*NAMES, *ALIASES)}
        close = difflib.get_close_matches(name[:100].lower(), known, n=1)
        hint = f"did you mean {known[close[0]]!r}? " if close else ""
        raise ValueError(f"unknown event {name!r}: {hint}The events are {', '.join(NAMES)}")


def parts(name: str, core: str) -> Parts | None:
    """None if this core has no such event, as far as the tables know."""
    name = ALIASES.get(name, name)
    return {PORTABLE[name]: 1} if name in PORTABLE else NATIVE.get(core, {}).get(name)
