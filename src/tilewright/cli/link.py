"""`tilewright link`: write a BLAS library that needs no Python."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.output import print_lines
from tilewright.cli.status import refusing_bad_input
from tilewright.machine import processor
from tilewright.measure.display import amount


def link(
    dtypes: Annotated[list[str] | None, typer.Argument(help="Such as float64. The default is BLAS's four.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("libtilewright.so"),
    cpu: Annotated[str | None, typer.Option(help="Another CPU than this one, such as znver5.")] = None,
    all_sizes: Annotated[bool, typer.Option("--all-sizes", help="Serve even the smallest calls, for tests.")] = False,
) -> None:
    """Link the kernels into a BLAS library for C, Fortran, R and Octave.

    Put it before another BLAS, in the link order or with LD_PRELOAD.
    """
    from tilewright.backends.cpu.library.building import build

    with refusing_bad_input():
        target = processor.named(cpu) if cpu else processor.this_processor()
        library = build(output, target, dtypes or [], all_sizes, lambda name: print_lines(f"compiling {name}"))
        isa, size = library.kernels[0].instructions.name, amount(output.stat().st_size)
    print_lines(f"wrote {output} for {target.core} with {isa}: {len(library.exports())} functions, {size}")
