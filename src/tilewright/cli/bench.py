"""`tilewright bench`: time, verify and compare with NumPy."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from tilewright import settings
from tilewright.backends import registry
from tilewright.bench import of_solves, of_stencils, on_device, with_counters
from tilewright.bench import on_cpu as cpu_bench
from tilewright.bench.on_cpu import ROUNDS, STANDARD_CASES, Result
from tilewright.bench.trials import Case
from tilewright.cli import bench_counters
from tilewright.cli.output import AsJson, print_json, print_lines, table
from tilewright.cli.status import FAILED, refusing_bad_input
from tilewright.machine import launch
from tilewright.measure.display import duration

_DTYPES = ("float32", "float64")
_HEADING = "{cpu}, {isa}\nNumPy {numpy} on {numpy_blas}, kernel {numpy_kernel}"


def bench(
    shape: Annotated[
        list[int] | None,
        typer.Argument(metavar="[M N K]", help="Multiply M x K by K x N. Without them: three standard products."),
    ] = None,
    stencil: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Time a stencil instead: sweep, heat2d, heat3d or all. Sides may follow."),
    ] = None,
    solve: Annotated[int | None, typer.Option(metavar="N", help="Time the solve of an N x N system instead.")] = None,
    dtype: Annotated[str | None, typer.Option(help="float32 or float64 (the default for M N K).")] = None,
    threads: Annotated[str | None, typer.Option(help="A count, or a list such as 1,2,4 for a scaling table.")] = None,
    arithmetic: Annotated[str | None, typer.Option(help="classical, guarded (the default) or fast.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N (beside cuBLAS), opencl or opencl:N.")] = None,
    counters: Annotated[
        bool, typer.Option("--counters", help="Also show operations and instructions a cycle, from hardware counters.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Time a product or a solve beside NumPy, or a stencil, and verify it. Exits 1 if a result is wrong.

    Under mpiexec, oshrun or srun, the ranks share each product.
    """
    if launch.size_is_hidden():
        with refusing_bad_input():
            import tilewright.distributed  # noqa: F401  Only joining the job tells how many ranks it has.
    if launch.ranks():
        with refusing_bad_input():
            from tilewright.cli import bench_ranks  # which joins the job

        def shared_cases() -> list[Case]:
            if counters or solve is not None:
                raise ValueError(
                    f"--{'counters' if counters else 'solve'} measures one process: run it without a launcher"
                )
            return _cases(shape, dtype)

        options = {"threads": threads, "arithmetic": arithmetic, "device": device}
        return bench_ranks.bench(shared_cases, stencil, options, as_json)
    with refusing_bad_input(), settings.config(device=device) as chosen:
        _check_dtype(dtype)
        if stencil is not None and (arithmetic or chosen.device != "cpu"):
            raise ValueError("--stencil measures the CPU, and takes no --arithmetic")
        if counters and (stencil is not None or chosen.device != "cpu"):
            raise ValueError("--counters measures products on the CPU: count other code with tw.counters")
        suite, show = _suite(chosen.device) if stencil is None else (of_stencils, _print_stencils)
        cases: Sequence[Any] = (
            _cases(shape, dtype) if stencil is None else of_stencils.cases(stencil, shape or (), dtype)
        )
        if solve is not None:
            if shape or stencil is not None or counters or chosen.device != "cpu":
                raise ValueError("--solve measures the CPU, and takes no M N K, --stencil or --counters")
            suite, show, cases = of_solves, _print_solves, [of_solves.Case(solve, dtype or "float64")]
        if threads and "threads" in (backend := registry.named(chosen.device)).ignored_settings:
            raise ValueError(f"--threads does not apply to {backend.title}, whose driver chooses them")
        if chosen.device != "cpu" and "," in (threads or ""):
            raise ValueError("--threads takes one count on a GPU, where it limits the threads that copy")
        counts = [None] if threads is None else threads.split(",")
        runs = [(case, settings.config(threads=count, arithmetic=arithmetic)) for case in cases for count in counts]
        machine, results, console = suite.machine_summary(), [], Console(stderr=True)
        calibration, rates = with_counters.calibrate() if counters else None, []
        # The bar is drawn only between rounds: a thread that redrew it would disturb the timing.
        with Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("", total=len(runs) * ROUNDS)
            for case, block in runs:
                progress.update(bar, description=str(case), refresh=True)
                with block:
                    results.append(suite.measure(case, lambda: progress.update(bar, advance=1, refresh=True)))
                    if calibration:
                        rates.append(with_counters.measure(results[-1].case, calibration))
    if as_json:
        counted = {"counters": {"calibration": calibration, "results": rates}} if calibration else {}
        listed = [result.as_json() if suite is on_device else result for result in results]
        print_json({"machine": machine, "results": listed} | counted)
    else:
        show(machine, results)
        if calibration:
            bench_counters.show(calibration, results, rates)
    if not all(result.verified for result in results):
        raise typer.Exit(FAILED)


def _suite(device: str) -> tuple[Any, Any]:
    """The module that measures on this device, and the function that prints its results."""
    return (cpu_bench, _print) if device == "cpu" else (on_device, _print_device)


def _check_dtype(dtype: str | None) -> None:
    if dtype not in (None, *_DTYPES):
        raise ValueError(f"--dtype must be {' or '.join(_DTYPES)}, not {dtype!r}")


def _cases(shape: list[int] | None, dtype: str | None) -> list[Case]:
    _check_dtype(dtype)
    if not shape:
        return [dataclasses.replace(case, dtype=dtype or case.dtype) for case in STANDARD_CASES]
    if len(shape) != 3 or min(shape) < 1:
        raise ValueError(f"a shape is three positive numbers, M N K, not {' '.join(map(str, shape))}")
    return [Case(shape[0], shape[1], shape[2], dtype or "float64")]


def _scaling_table(
    runs: Sequence[Result | of_solves.Result | of_stencils.Result], figures: Callable[[Any], dict[str, str]]
) -> str:
    """A row for each thread count, with the columns that `figures` gives."""
    rows = [
        {"threads": str(run.threads), "median": duration(run.seconds), "spread": f"{run.spread:.1%}"}
        | figures(run)
        | ({"speed-up": f"{runs[0].seconds / run.seconds:.2f}x"} if len(runs) > 1 else {})
        | {"verified": "yes" if run.verified else "WRONG"}
        for run in runs
    ]
    return table(rows)


def _print(machine: dict[str, str], results: list[Result]) -> None:
    def figures(run: Result) -> dict[str, str]:
        return {
            ("effective\n" if run.effective else "") + "GFLOP/s": f"{run.gflops:.1f}",
            "of FMA\npeak": f"{run.share_of_peak:.0%}",
            "NumPy\nGFLOP/s": f"{run.numpy_gflops:.1f}",
            "times\nNumPy": f"{run.ratio_to_numpy:.2f}x",
        }

    print_lines(_HEADING.format(**machine))
    for case in dict.fromkeys(result.case for result in results):
        runs = [result for result in results if result.case == case]
        paths = ", ".join(f"{share:.0%} {name}" for name, share in runs[0].paths.items() if share)
        print_lines(f"\n{case}, {runs[0].arithmetic}; tiles: {paths}", _scaling_table(runs, figures))


def _print_solves(machine: dict[str, str], results: list[of_solves.Result]) -> None:
    def figures(run: of_solves.Result) -> dict[str, str]:
        return {
            "GFLOP/s": f"{run.gflops:.1f}",
            "NumPy\nGFLOP/s": f"{run.numpy_gflops:.1f}",
            "times\nNumPy": f"{run.ratio_to_numpy:.2f}x",
        }

    print_lines(_HEADING.format(**machine), f"\n{results[0].case}", _scaling_table(results, figures))


def _print_stencils(machine: dict[str, str], results: list[of_stencils.Result]) -> None:
    def figures(run: of_stencils.Result) -> dict[str, str]:
        return {
            "Gpoint/s": f"{run.gpoints:.2f}",
            ("effective\n" if run.effective else "") + "GB/s": f"{run.gbytes:.1f}",
            "x += y\nGB/s": f"{run.stream_gbytes:.1f}",
        }

    print_lines("{cpu}, {isa}".format(**machine))
    for case in dict.fromkeys(result.case for result in results):
        print_lines(f"\n{case}", _scaling_table([result for result in results if result.case == case], figures))


def _print_device(machine: dict[str, str], results: list[on_device.DeviceResult]) -> None:
    measuring = registry.named(results[0].device).measuring
    peer = measuring.PEER
    print_lines(measuring.HEADING.format(**machine))
    for run in results:
        figures = {
            "copy in": duration(run.copy_in_seconds),
            "kernel": duration(run.kernel_seconds),
            "copy out": duration(run.copy_out_seconds),
            ("effective\n" if run.effective else "") + "GFLOP/s": f"{run.gflops:.0f}",
            "with\ncopies": f"{run.gflops_with_copies:.0f}",
            f"{peer}\nGFLOP/s": f"{run.peer_gflops:.0f}",
            f"times\n{peer}": f"{run.ratio_to_peer:.2f}x",
            "verified": "yes" if run.verified else "WRONG",
        }
        print_lines(f"\n{run.case}, {run.arithmetic}; path: {run.path}; spread {run.spread:.1%}", table([figures]))
