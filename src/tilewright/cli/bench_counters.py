"""What `tilewright bench --counters` prints below the timings."""

from collections.abc import Sequence

from tilewright.bench.on_cpu import Result
from tilewright.bench.with_counters import KNOWN_CASE, Calibration, Rates
from tilewright.cli.output import print_lines, table

_FIGURES = "A classical {case} counted {counted:,} operations and executed {executed:,}"
_VERDICTS = {
    "trusted": _FIGURES + ": the counter is trusted.",
    "fma counts once": _FIGURES + ": the counter is trusted, but here and below an FMA counts as one operation.",
    "untrustworthy": _FIGURES + ": the counter is untrustworthy, so operations are not shown.",
    "no floating-point event": "No floating-point event, so instructions are shown alone, since {reason}.",
    "no hardware counters": "Nothing was counted, since {reason}.",
}


def show(calibration: Calibration, results: Sequence[Result], rates: Sequence[Rates | None]) -> None:
    print_lines("\n" + _VERDICTS[calibration.verdict].format(case=KNOWN_CASE, **vars(calibration)))
    counted = [(result, each) for result, each in zip(results, rates, strict=True) if each]
    for case in dict.fromkeys(result.case for result, _ in counted):
        runs = [(result.threads, each) for result, each in counted if result.case == case]
        print_lines(f"\n{case}", table([_row(threads, each, calibration.trusted) for threads, each in runs]))
        for note in dict.fromkeys(note for _, each in runs for note in _notes(each)):
            print_lines(note)


def _row(threads: int, rates: Rates, with_operations: bool) -> dict[str, str]:
    figures = {
        "threads": (threads, "d"),
        "cycles\na call": (rates.cycles, ".4g"),
        "instructions\na call": (rates.instructions, ".4g"),
        "instructions\na cycle": (rates.instructions_per_cycle, ".2f"),
    }
    if with_operations:
        figures["operations\na call"] = rates.operations, ".4g"
        figures["operations\na cycle"] = rates.operations_per_cycle, ".2f"
    return {heading: "-" if value is None else format(value, form) for heading, (value, form) in figures.items()}


def _notes(rates: Rates) -> list[str]:
    scaled = [f"{name} was scaled up from {share:.0%} of the time." for name, share in rates.scaled.items()]
    return scaled + [f"{name} was not counted, since {reason}." for name, reason in rates.reasons.items()]
