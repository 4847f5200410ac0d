"""`tilewright multiply`: multiply two matrix files."""

from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright.cli.output import AsJson, print_json, print_lines
from tilewright.cli.status import FAILED, refusing_bad_input
from tilewright.files.multiply import Outcome, Precision, multiply_files
from tilewright.files.stored import DecimalMark
from tilewright.measure.shapes import spell
from tilewright.settings import ARITHMETICS


def multiply(
    a: Annotated[str, typer.Argument(metavar="A", help="The left matrix.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The right matrix.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write; its suffix picks the format.")],
    dtype: Annotated[Precision | None, typer.Option(help="Round both matrices to this precision.")] = None,
    decimal: Annotated[DecimalMark | None, typer.Option(help="The decimal mark in delimited text.")] = None,
    threads: Annotated[int | None, typer.Option(help="How many threads to use.")] = None,
    arithmetic: Annotated[str | None, typer.Option(help=f"One of {', '.join(ARITHMETICS)}.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N, opencl or opencl:N.")] = None,
    as_json: AsJson = False,
) -> None:
    """Multiply two matrix files, verify the product and write it.

    Files are .npy, .npz, Matrix Market (.mtx), MATLAB (.mat) or delimited text (.csv, .tsv, .txt, .dat).
    data.mat:X picks a variable, and table.csv:B2 says in which cell the numbers start.
    """
    with refusing_bad_input(), tw.config(threads=threads, arithmetic=arithmetic, device=device):
        outcome = multiply_files(a, b, output, precision=dtype, decimal=decimal)
    if as_json:
        print_json(outcome)
    else:
        print_lines(_summary(outcome))
    if not outcome.verified:
        raise typer.Exit(FAILED)


def _summary(outcome: Outcome) -> str:
    product = f"{spell(outcome.a_shape)} @ {spell(outcome.b_shape)} = {spell(outcome.shape)} {outcome.dtype}"
    warning = "" if outcome.finite else ", with infinities or NaNs"
    verdict = f"verified, written to {outcome.output}" if outcome.verified else "FAILED verification, nothing written"
    return f"{product} in {outcome.seconds:.3g} s{warning}: {verdict}"
