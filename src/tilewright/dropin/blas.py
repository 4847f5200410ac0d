"""Redirect compiled code's calls of BLAS, by overwriting the slots through which its libraries make them.

A slot is changed only if it holds a routine of a BLAS that is known here, since the name alone does not tell the size
of its integers. Libraries that are loaded later are found at the next import of an extension module.
"""

import functools
import os
import re
import sys
from importlib.machinery import ExtensionFileLoader
from typing import Any

from tilewright.backends.cpu.blas import entry
from tilewright.backends.cpu.blas.catalogue import BY_NAME
from tilewright.dropin import blas_calls, libraries, openblas
from tilewright.dropin.libraries import Library, Slot
from tilewright.jit import compiler
from tilewright.machine import interrupts
from tilewright.measure import events

_BLAS = re.compile(rb"lib(scipy_)?openblas|lib(c?blas|lapack)\.so\.3")
_OPENMP = re.compile(rb"lib(gomp|omp|iomp5)\b")
_ROUTINE = re.compile(rb"(?:scipy_)?(?:cblas_(i?[sdcz]\w+?)|(i?[sdcz]\w+?)_)(64_)?")
_SERVED_SYMBOLS = {
    f"{prefix}{form}{suffix}".encode()
    for name in BY_NAME
    for prefix in ("", "scipy_")
    for form in (f"cblas_{name}", f"{name}_")
    for suffix in ("", "64_")
}


class BlasRedirect:
    """Its methods need `compiler.lock`."""

    def __init__(self) -> None:
        self._providers: dict[Library, bool] = {}  # each BLAS, and whether its plain names take 64-bit integers
        self._callers: dict[int, Library] = {}  # by their bases
        self._last_seen = libraries.loaded(None)
        self._thunks: dict[int, int] = {}  # by the original
        self._changed: dict[Slot, int] = {}  # with the original
        self._is_on = self._has_met_numba = self._times_the_rest = False
        self._create_module = ExtensionFileLoader.create_module
        events.on_listening.append(self._time_the_rest)
        events.native_tallies.append(blas_calls.tallies)

    @interrupts.deferred()
    def start(self) -> None:
        @functools.wraps(self._create_module)
        def create_module(loader: Any, spec: Any) -> Any:
            module = self._create_module(loader, spec)
            with compiler.lock:
                if self._is_on:
                    self._look_for_libraries(libraries.loaded(os.fsencode(spec.origin)))
            return module

        self._is_on, self._times_the_rest = True, bool(events.profiles)
        ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign,assignment]
        self._redirect(list(self._callers.values()))
        self._look_for_libraries(None)

    @interrupts.deferred()
    def stop(self) -> None:
        self._is_on = False
        if getattr(ExtensionFileLoader.create_module, "__wrapped__", None) is self._create_module:
            ExtensionFileLoader.create_module = self._create_module  # type: ignore[method-assign]
        while self._changed:
            slot, original = self._changed.popitem()
            if slot.read() == self._thunks[original]:
                slot.write(original)
        for provider in self._providers:
            openblas.lend_pool(provider, on=False)

    def _time_the_rest(self) -> None:
        """A profile has opened, so the routines that we do not serve get thunks too."""
        with compiler.lock:
            if self._is_on and not self._times_the_rest:
                self._times_the_rest = True
                self._redirect(list(self._callers.values()))

    def _look_for_libraries(self, extension: Library | None) -> None:
        """Python never unloads an extension module, so the next search can start from this one."""
        new = []
        for library in self._last_seen.and_later() if self._last_seen else []:
            if _OPENMP.match(library.name):
                blas_calls.note_openmp(library.function(b"omp_in_parallel"))
            elif library.base in self._callers or not any(map(_BLAS.match, [library.name, *library.needs()])):
                library.release()
            else:
                self._callers[library.base] = library
                new.append(library)
                if _BLAS.match(library.name):
                    self._providers[library] = b"USE64BITINT" in openblas.configuration(library)
        self._last_seen = extension or self._last_seen
        if new:
            self._redirect(new)
        if "numba" in sys.modules and not self._has_met_numba and "scipy.linalg.cython_blas" in sys.modules:
            blas_calls.stop_teams_waiting_for_python()
            self._has_met_numba = True

    @interrupts.deferred()
    def _redirect(self, callers: list[Library]) -> None:
        for library in callers:
            if is_provider := library in self._providers:
                openblas.lend_pool(library, on=True)
            takes_every_routine = self._times_the_rest and not is_provider
            for slot in library.slots():
                if slot.symbol in _SERVED_SYMBOLS or takes_every_routine:
                    self._redirect_slot(slot)

    def _redirect_slot(self, slot: Slot) -> None:
        if not (parts := _ROUTINE.fullmatch(slot.symbol)) or not (original := slot.read()):
            return
        for provider, has_long_integers in self._providers.items():
            if provider.function(slot.symbol) == original:
                if original not in self._thunks:
                    name, is_long = (parts[1] or parts[2]).decode(), has_long_integers or bool(parts[3])
                    stand_in = entry.stand_in_for(name, bool(parts[1]), is_long, original)
                    self._thunks[original] = blas_calls.new_thunk(name, stand_in)
                self._changed[slot] = original
                slot.write(self._thunks[original])
                return
