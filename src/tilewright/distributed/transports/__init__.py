"""All that the algorithms need of MPI or OpenSHMEM: small pieces that pass in order between two ranks."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol, TypeAlias

from numpy.typing import NDArray

# Work that has begun. Each `next` takes it as far as it can go without waiting, and it ends when it is complete.
Progress: TypeAlias = Iterator[None]


class Transport(Protocol):
    """The nth piece that one rank sends to another is the nth that the other receives from it.

    Both give it one shape and dtype, with any strides. It is not empty, and holds at most `piece_bytes`. Nothing
    happens before the first `next`. At most `window` pieces are under way to each rank, and as many from each.
    """

    name: str
    rank: int
    size: int
    piece_bytes: int
    window: int
    any_thread: bool  # whether threads other than the main one may call it, one at a time

    def send(self, piece: NDArray[Any], peer: int) -> Progress: ...

    def receive(self, piece: NDArray[Any], peer: int) -> Progress: ...

    def is_open(self) -> bool:
        """Whether it still works: a program may finalise its library, or free its communicator."""

    def before_finalising(self, action: Callable[[], None]) -> None:
        """Run this if the program finalises the library itself, while that still works."""

    def abort(self, status: int) -> NoReturn:
        """End every rank of the job."""
