"""`tilewright bench` under a launcher: every rank measures, rank 0 prints, and all exit with the same status."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import typer

from tilewright import settings
from tilewright.bench import on_ranks
from tilewright.bench.on_ranks import Result
from tilewright.bench.trials import Case
from tilewright.cli.output import print_json, print_lines, table
from tilewright.cli.status import FAILED, refusing_bad_input
from tilewright.distributed.groups import world
from tilewright.measure.display import duration


def bench(cases: Callable[[], list[Case]], stencil: str | None, options: dict[str, Any], as_json: bool) -> None:
    with refusing_bad_input(quietly=world.rank > 0), ExitStack() as block:

        def parse() -> list[Case]:
            if stencil is not None:
                raise ValueError("--stencil measures one process: run it without a launcher")
            block.enter_context(settings.config(**options))
            return cases()

        chosen, machine = world.agree("bench", parse)[0], on_ranks.machine_summary()
        results = [result for case in chosen for result in on_ranks.measure(case)]
    if world.rank == 0 and as_json:
        print_json({"machine": machine, "results": results})
    elif world.rank == 0:
        print_lines("{cpu}, {isa}; {ranks} ranks over {transport}; {0}".format(results[0].arithmetic, **machine))
        print_lines(table([row for result in results for row in _rows(result)]))
    if not all(result.verified for result in results):
        raise typer.Exit(FAILED)


def _rows(result: Result) -> Iterator[dict[str, str]]:
    """One for each rank. What they have in common stands in the first, and the dtype below it."""
    case = result.case
    common = {
        "operands": result.operands,
        "median": duration(result.seconds),
        ("effective\n" if result.effective else "") + "GFLOP/s": f"{result.gflops:.1f}",
        "verified": "yes" if result.verified else "WRONG",
    }
    names = {0: f"{case.m} {case.n} {case.k}", 1: case.dtype}
    for number, rank in enumerate(result.ranks):
        yield (
            {"M N K": names.get(number, "")}
            | (dict.fromkeys(common, "") if number else common)
            | {
                "rank": str(number),
                "compute": duration(rank.compute_seconds),
                "waiting": duration(rank.waiting_seconds),
            }
        )
