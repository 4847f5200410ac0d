"""`tilewright bench`: time, verify and compare with NumPy."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from tilewright import settings
from tilewright.cli.status import FAILED, refusing_bad_input
from tilewright.suite import bench as cpu_bench
from tilewright.suite.bench import ROUNDS, STANDARD_CASES, Case, Result

if TYPE_CHECKING:
    from tilewright.suite.device_bench import DeviceResult

_DTYPES = ("float32", "float64")


def bench(
    shape: Annotated[
        list[int] | None,
        typer.Argument(metavar="[M N K]", help="Multiply M x K by K x N. Without them: three standard products."),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="float32 or float64 (the default for M N K).")] = None,
    threads: Annotated[str | None, typer.Option(help="A count, or a list such as 1,2,4 for a scaling table.")] = None,
    arithmetic: Annotated[str | None, typer.Option(help="classical, guarded (the default) or fast.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, or cuda or cuda:N to compare with cuBLAS.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Time a product, verify it and compare it with NumPy. Exits 1 if a result is wrong."""
    with refusing_bad_input(), settings.config(device=device) as chosen:
        suite, show = _suite(chosen.device)
        cases = _cases(shape, dtype)
        if chosen.device != "cpu" and "," in (threads or ""):
            raise ValueError("--threads takes one count on a GPU, where it limits the threads that copy")
        counts = [None] if threads is None else threads.split(",")
        runs = [(case, settings.config(threads=count, arithmetic=arithmetic)) for case in cases for count in counts]
        machine, results, console = suite.machine_summary(), [], Console(stderr=True)
        # The bar is drawn only between rounds: a thread that redrew it would disturb the timing.
        with Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("", total=len(runs) * ROUNDS)
            for case, block in runs:
                progress.update(bar, description=str(case), refresh=True)
                with block:
                    results.append(suite.measure(case, lambda: progress.update(bar, advance=1, refresh=True)))
    if as_json:
        typer.echo(json.dumps({"machine": machine, "results": list(map(dataclasses.asdict, results))}, indent=2))
    else:
        show(machine, results)
    if not all(result.verified for result in results):
        raise typer.Exit(FAILED)


def _suite(device: str) -> tuple[Any, Any]:
    """The module that measures on this device, and the function that prints its results."""
    if device == "cpu":
        return cpu_bench, _print
    from tilewright.suite import device_bench  # loads PyTorch

    return device_bench, _print_device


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


def _table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)


def _print(machine: dict[str, str], results: list[Result]) -> None:
    console = Console(markup=False, highlight=False)
    console.print("{cpu}, {isa}\nNumPy {numpy} on {numpy_blas}, kernel {numpy_kernel}".format(**machine))
    for case in dict.fromkeys(result.case for result in results):
        runs = [result for result in results if result.case == case]
        rate = "effective GFLOP/s" if runs[0].effective else "GFLOP/s"
        table = _table("threads")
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


def _print_device(machine: dict[str, str], results: list["DeviceResult"]) -> None:
    console = Console(markup=False, highlight=False)
    console.print("{gpu}, CUDA {cuda}, PyTorch {torch}".format(**machine))
    for run in results:
        table = _table()
        figures = {
            "copy in": _duration(run.copy_in_seconds),
            "kernel": _duration(run.kernel_seconds),
            "copy out": _duration(run.copy_out_seconds),
            ("effective\n" if run.effective else "") + "GFLOP/s": f"{run.gflops:.0f}",
            "with\ncopies": f"{run.gflops_with_copies:.0f}",
            "cuBLAS\nGFLOP/s": f"{run.cublas_gflops:.0f}",
            "ratio to\ncuBLAS": f"{run.ratio_to_cublas:.2f}x",
            "verified": "yes" if run.verified else "WRONG",
        }
        for heading in figures:
            table.add_column(heading, justify="right")
        table.add_row(*figures.values())
        console.print(f"\n{run.case}, {run.arithmetic}; path: {run.path}; spread {run.spread:.1%}", table)
