"""Exit statuses, and the one line that explains bad input."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tilewright.cli.output import print_lines

FAILED = 1
BAD_INPUT = 2


@contextmanager
def refusing_bad_input(quietly: bool = False) -> Iterator[None]:
    """Turn an error that the user can mend into one line on standard error and exit status 2."""
    try:
        yield
    except Exception as error:
        # PyTorch's OutOfMemoryError and PyOpenCL's MemoryError do not derive from Python's MemoryError.
        if not isinstance(error, ValueError | OSError | MemoryError) and "MemoryError" not in type(error).__name__:
            raise
        if not quietly:
            print_lines(f"tilewright: {' '.join(str(error).split()) or 'out of memory'}", err=True)
        raise typer.Exit(BAD_INPUT) from None
