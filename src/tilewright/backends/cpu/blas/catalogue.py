"""The routines of BLAS and LAPACK that tilewright serves: their names, their code, and which calls gain."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.backends.cpu.formats import Format, format_of

_FORMATS = {letter: format_of(character) for letter, character in zip("sdcz", "fdFD", strict=True)}


class Served(NamedTuple):
    name: str  # without the letter of its type
    module: str
    function: str
    sides: tuple[int, int, int]  # the places, in Fortran's list, of three integers whose product measures the work
    least_work: int  # below which the original is as quick
    keywords: Mapping[str, bool] = {}
    letters: str = "sdcz"

    @property
    def has_cblas_form(self) -> bool:
        return self.module.startswith("blas.")

    def writer(self) -> Any:
        """A function of the `Target`, the `Request` and the `Arguments`. Its module is imported only now."""
        module = importlib.import_module(f"tilewright.backends.cpu.{self.module}")
        return functools.partial(getattr(module, self.function), **self.keywords)


def _rank_update(name: str) -> Served:
    is_hermitian, has_b = name.startswith("her"), "2" in name
    keywords = {"is_hermitian": is_hermitian, "has_b": has_b}
    return Served(name, "blas.level3", "rank_update", (2, 2, 3), 2**19, keywords, "cz" if is_hermitian else "sdcz")


ROUTINES = (
    Served("gemm", "blas.level3", "gemm", (2, 3, 4), 2**17),
    *map(_rank_update, ("syrk", "herk", "syr2k", "her2k")),
    Served("symm", "blas.level3", "symm", (2, 3, 3), 2**19, {"is_hermitian": False}),
    Served("hemm", "blas.level3", "symm", (2, 3, 3), 2**19, {"is_hermitian": True}, "cz"),
    Served("trmm", "blas.level3", "with_triangle", (4, 5, 5), 2**16, {"solves": False}),
    Served("trsm", "blas.level3", "with_triangle", (4, 5, 5), 2**16, {"solves": True}),
    *(
        Served(name, "solvers.lapack", name, sides, least_work)
        for name, sides, least_work in (
            ("getrf", (0, 1, 1), 2**13),
            ("getrs", (1, 1, 2), 2**14),
            ("gesv", (0, 0, 0), 2**13),
            ("getri", (0, 0, 0), 2**13),
            ("potrf", (1, 1, 1), 2**13),
            ("potrs", (1, 1, 2), 2**14),
            ("potri", (1, 1, 1), 2**13),
            ("trtri", (2, 2, 2), 2**13),
            ("trtrs", (3, 3, 4), 2**14),
        )
    ),
    Served("geqrf", "solvers.lapack_qr", "geqrf", (1, 1, 1), 2**9),  # With fewer columns, no height gains much.
    Served("gebrd", "solvers.lapack_condensing", "gebrd", (0, 1, 1), 2**13),
    Served("sytrd", "solvers.lapack_condensing", "sytrd", (1, 1, 1), 2**13, letters="sd"),
    Served("hetrd", "solvers.lapack_condensing", "sytrd", (1, 1, 1), 2**13, letters="cz"),
    Served("larfb", "solvers.lapack_qr", "larfb", (4, 5, 6), 2**18),
    *(
        Served(prefix + name, "solvers.lapack_qr", function, sides, least_work, keywords, letters)
        for prefix, letters in (("or", "sd"), ("un", "cz"))
        for name, function, sides, least_work, keywords in (
            ("gqr", "orgqr", (1, 2, 2), 2**10, {}),
            ("mqr", "ormqr", (4, 4, 4), 33**3, {"by_rows": False}),
            ("mlq", "ormqr", (4, 4, 4), 33**3, {"by_rows": True}),
        )
    ),
)

# The place in `ROUTINES` and the format, by a name such as "dgemm".
BY_NAME: dict[str, tuple[int, Format]] = {
    letter + served.name: (number, _FORMATS[letter])
    for number, served in enumerate(ROUTINES)
    for letter in served.letters
}
