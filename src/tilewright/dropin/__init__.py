"""`accelerate`: make NumPy's own products run on tilewright, in the whole process."""

import functools
from typing import Self

import numpy as np

from tilewright.dropin import dots, einsums, ufuncs
from tilewright.dropin.blas import BlasRedirect
from tilewright.dropin.device import require_cpu
from tilewright.dropin.interception import Interception
from tilewright.jit import compiler
from tilewright.machine import cores, interrupts


class Acceleration:
    """One request for acceleration. NumPy is restored when the last request has ended."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with interrupts.deferred(), compiler.lock:
            if _requests == {self}:
                _switch(on=False)
            _requests.discard(self)


_requests: set[Acceleration] = set()


def accelerate() -> Acceleration:
    """Run NumPy's products on tilewright's CPU kernels, in every thread: from now on, or until a `with` block ends.

    It reaches `@`, `dot`, `einsum` and the other products, `numpy.linalg`'s solvers, and compiled code's calls of BLAS
    and LAPACK.
    Raises RuntimeError, and changes nothing, on a NumPy whose internals are not the ones that it knows.
    """
    require_cpu()
    request = Acceleration()
    with compiler.lock:  # a fork waits for this lock, so no child is left half accelerated
        if not _requests:
            try:
                _switch(on=True)
            except KeyboardInterrupt:
                _switch(on=False)
                raise
        _requests.add(request)
    return request


def _switch(on: bool) -> None:
    for redirect in reversed(_redirects()):  # The last to start is the quickest to reach.
        redirect.start() if on else redirect.stop()
    cores.stand_in_for_blas(on)


@functools.cache
@interrupts.deferred()  # In the trial's callback, Ctrl-C would be lost, and might pass for a refusal.
def _redirects() -> list[Interception | BlasRedirect]:
    redirects: dict[str, Interception] = {name: ufuncs.UfuncRedirect(name) for name in ufuncs.NAMES}
    redirects |= {each.name: each for each in (*einsums.redirects(), *dots.redirects())}
    for name, redirect in redirects.items():
        if not np.__version__.startswith("2.") or not redirect.possible():
            raise RuntimeError(
                f"tilewright does not know how to redirect numpy.{name} in NumPy {np.__version__}: "
                "upgrade tilewright, or call tilewright.matmul, which still works"
            )
    solvers = [each for each in map(ufuncs.SolverRedirect, ufuncs.SOLVERS) if each.possible()]
    return [*redirects.values(), *solvers, BlasRedirect()]
