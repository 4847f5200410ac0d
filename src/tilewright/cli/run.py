"""`tilewright run`: run an unchanged program under `accelerate()`."""

from typing import Annotated

import typer

from tilewright.cli.status import refusing_bad_input
from tilewright_launcher import become_python, names_a_program

# Whatever follows the program's name is the program's.
CONTEXT = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def run(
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
    with refusing_bad_input():
        if not names_a_program(program):
            raise ValueError(
                f"run takes a script, -m MODULE or -c COMMAND first, not {program[0]}: "
                "set Python's own options by their variables, such as PYTHONUNBUFFERED"
            )
        become_python(program, profile)
