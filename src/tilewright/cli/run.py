"""`tilewright run`: run an unchanged program under `accelerate()`."""

from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from tilewright.cli.status import refusing_bad_input

BecomePython = Callable[[Sequence[str], bool], NoReturn]  # from the program's arguments, and whether to profile it

# Whatever follows the program's name is the program's.
CONTEXT = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def run(
    context: typer.Context,
    program: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM", help="As for python: a script, -m MODULE or -c COMMAND, and its arguments."),
    ],
    profile: Annotated[
        bool, typer.Option("--profile", help="At the end, list the time of each line's products and stencils.")
    ] = False,
) -> None:
    """Run a Python program, with NumPy's matrix products on tilewright.

    The program's worker processes are accelerated too. TILEWRIGHT_THREADS and TILEWRIGHT_ARITHMETIC apply.
    """
    become_python: BecomePython = context.obj
    with refusing_bad_input():
        become_python(program, profile)
