"""One rank, which needs no library and has nobody to talk to."""

from collections.abc import Callable
from typing import Any, NoReturn

from numpy.typing import NDArray


class Alone:
    name, rank, size, piece_bytes, window, any_thread = "none", 0, 1, 0, 0, True

    def send(self, piece: NDArray[Any], peer: int) -> NoReturn:
        raise ValueError(f"there is no rank {peer}")

    receive = send

    def is_open(self) -> bool:
        return True

    def before_finalising(self, action: Callable[[], None]) -> None:
        pass

    def abort(self, status: int) -> NoReturn:
        raise SystemExit(status)
