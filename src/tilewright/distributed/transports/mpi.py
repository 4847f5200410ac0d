"""Pieces as MPI's non-blocking messages, on a duplicate of the communicator so that none meets the user's own."""

import functools
import os
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.distributed.transports import Progress
from tilewright.machine.devices import naming_the_extra

with naming_the_extra("mpi"):
    from mpi4py import MPI

Value = TypeVar("Value")


class Mpi:
    name = "MPI"
    piece_bytes = 2 << 20  # long enough to hide Python's time, and short enough to be packed within the cache
    window = 8

    def __init__(self, communicator: Any = None) -> None:
        if not MPI.Is_initialized():
            MPI.Init_thread(MPI.THREAD_SERIALIZED)
        self._own = (MPI.COMM_WORLD if communicator is None else communicator).Dup()
        self.rank, self.size = self._own.Get_rank(), self._own.Get_size()
        self.any_thread = MPI.Query_thread() >= MPI.THREAD_SERIALIZED

    def send(self, piece: NDArray[Any], peer: int) -> Progress:
        request = self._own.Isend(_as_bytes(np.ascontiguousarray(piece)), peer)
        while not request.Test():
            yield

    def receive(self, piece: NDArray[Any], peer: int) -> Progress:
        landing = piece if piece.flags.c_contiguous else np.empty(piece.shape, piece.dtype)
        request = self._own.Irecv(_as_bytes(landing), peer)
        while not request.Test():
            yield
        if landing is not piece:
            piece[...] = landing

    def is_open(self) -> bool:
        return not MPI.Is_finalized() and self._own != MPI.COMM_NULL

    def close(self) -> None:
        self._own.Free()

    def before_finalising(self, action: Callable[[], None]) -> None:
        _on_finalize(action)

    def abort(self, status: int) -> NoReturn:
        abort: Callable[[int], object] = MPI.COMM_WORLD.Abort
        abort(status)
        os._exit(status)  # MPICH only asks its launcher to end the job, and returns.


def is_world(communicator: Any) -> bool:
    return bool(communicator == MPI.COMM_WORLD)


def kept_on(communicator: Any, make: Callable[[Mpi], Value]) -> Value:
    """What `make` gave at the first call with this communicator. Freeing that closes the transport."""
    if not isinstance(communicator, MPI.Intracomm) or communicator == MPI.COMM_NULL:
        raise TypeError(f"comm must be an mpi4py intracommunicator that this rank is in, not {communicator!r}")
    if communicator.Get_attr(_key()) is None:
        transport = Mpi(communicator)
        communicator.Set_attr(_key(), (transport, make(transport)))
    return cast(tuple[Mpi, Value], communicator.Get_attr(_key()))[1]


@functools.cache
def _key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda communicator, key, kept: kept[0].close())


@functools.cache
def _on_finalize(action: Callable[[], None]) -> None:
    """MPI_Finalize begins by deleting the attributes of this communicator."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda communicator, key, value: action()), None)


def _as_bytes(array: NDArray[Any]) -> Any:
    return array.reshape(-1).view(np.uint8)
