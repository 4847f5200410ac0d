"""`tilewright precompile`: fill the cache of compiled kernels."""

from typing import Annotated

import typer

from tilewright.cli.output import print_lines
from tilewright.cli.status import refusing_bad_input
from tilewright.jit import cache
from tilewright.machine import processor
from tilewright.measure.display import amount, counted


def precompile(
    dtypes: Annotated[list[str] | None, typer.Argument(help="Such as float32. The default is all of them.")] = None,
    cpu: Annotated[str | None, typer.Option(help="Another CPU than this one, such as znver5.")] = None,
) -> None:
    """Compile the kernels for products and solvers now, so that later programs start at once.

    They go into the user's cache folder, or into the one that TILEWRIGHT_CACHE names.
    """
    from tilewright.dropin import precompiling

    with refusing_bad_input():
        target = processor.named(cpu) if cpu else processor.this_processor()
        precompiling.precompile(target, dtypes or [], lambda name: print_lines(f"compiled {name} for {target.core}"))
        if cache.write_error:
            raise OSError(f"some kernels could not be kept in {cache.location()}: {cache.write_error}")
    found = cache.describe()
    print_lines(f"{found['folder']} holds {counted(found['entries'], 'routine')}, {amount(found['used_bytes'])}")
