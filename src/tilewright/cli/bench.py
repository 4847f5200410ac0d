"""`tilewright bench`: time, verify and compare with NumPy."""

import dataclasses
import json
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from tilewright import settings
from tilewright.cli.status import FAILED, refusing_bad_input
from tilewright.suite.bench import ROUNDS, STANDARD_CASES, Case, Result, machine_summary, measure

_DTYPES = ("float32", "float64")


def bench(
    shape: Annotated[
        list[int] | None,
        typer.Argument(metavar="[M N K]", help="Multiply M x K by K x N. Without them: three standard products."),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="float32 or float64 (the default for M N K).")] = None,
    threads: Annotated[str | None, typer.Option(help="A count, or a list such as 1,2,4 for a scaling table.")] = None,
    arithmetic: Annotated[str | None, typer.Option(help="classical, guarded (the default) or fast.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Time a product, verify it and compare it with NumPy. Exits 1 if a result is wrong."""
    with refusing_bad_input():
        cases = _cases(shape, dtype)
        counts = [None] if threads is None else threads.split(",")
        runs = [(case, settings.config(threads=count, arithmetic=arithmetic)) for case in cases for count in counts]
        machine, results, console = machine_summary(), [], Console(stderr=True)
        # The bar is drawn only between rounds: a thread that redrew it would disturb the timing.
        with Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("", total=len(runs) * ROUNDS)
            for case, block in runs:
                progress.update(bar, description=str(case), refresh=True)
                with block:
                    results.append(measure(case, lambda: progress.update(bar, advance=1, refresh=True)))
    if as_json:
        typer.echo(json.dumps({"machine": machine, "results": list(map(dataclasses.asdict, results))}, indent=2))
    else:
        _print(machine, results)
    if not all(result.verified for result in results):
        raise typer.Exit(FAILED)


def _cases(shape: list[int] | None, dtype: str | None) -> list[Case]:
    if dtype not in (None, *_DTYPES):
        raise ValueError(f"--dtype must be {' or '.join(_DTYPES)}, not {dtype!r}")
    if not shape:
        return [dataclasses.replace(case, dtype=dtype or case.dtype) for case in STANDARD_CASES]
    if len(shape) != 3 or min(shape) < 1:
        raise ValueError(f"a shape is three positive numbers, M N K, not {' '.join(map(str, shape))}")
    return [Case(shape[0], shape[1], shape[2], dtype or "float64")]


def _duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= pair[1]), ("us", 1e-6))
    return f"{seconds / size:.3g} {unit}"


def _print(machine: dict[str, str], results: list[Result]) -> None:
    console = Console(markup=False, highlight=False)
    console.print("{cpu}, {isa}\nNumPy {numpy} on {numpy_blas}, kernel {numpy_kernel}".format(**machine))
    for case in dict.fromkeys(result.case for result in results):
        runs = [result for result in results if result.case == case]
        rate = "effective GFLOP/s" if runs[0].effective else "GFLOP/s"
        table = Table("threads", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        for heading in (
            "median",
            "spread",
            rate.replace(" ", "\n"),
            "of FMA\npeak",
            "NumPy\nGFLOP/s",
            "ratio to\nNumPy",
        ):
            table.add_column(heading, justify="right")
        if len(runs) > 1:
            table.add_column("speed-up", justify="right")
        table.add_column("verified")
        for run in runs:
            figures = [_duration(run.seconds), f"{run.spread:.1%}", f"{run.gflops:.1f}", f"{run.share_of_peak:.0%}"]
            figures += [f"{run.numpy_gflops:.1f}", f"{run.ratio_to_numpy:.2f}x"]
            scaling = [f"{runs[0].seconds / run.seconds:.2f}x"] if len(runs) > 1 else []
            table.add_row(str(run.threads), *figures, *scaling, "yes" if run.verified else "WRONG")
        paths = ", ".join(f"{share:.0%} {name}" for name, share in runs[0].paths.items() if share)
        console.print(f"\n{case}, {runs[0].arithmetic}; tiles: {paths}", table)
