"""The ranks that work together, and how they stay in step when something goes wrong.

Every operation opens with `agree`, in which each rank checks its own arguments and hears of the others'. An error
found there is raised on every rank, and the program may catch it and go on. So is one in `Deferred.run`. Any
other error in mid-operation leaves transfers that can never end, and so it ends the job.
"""

import math
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.distributed import transfers
from tilewright.distributed.transfers import Transfer
from tilewright.distributed.transports import Transport
from tilewright.measure import program
from tilewright.measure.events import phase

Value = TypeVar("Value")
Kept = TypeVar("Kept")

_FORWARDING_SECONDS = 0.3  # MPICH's launcher drops whatever output it has not passed on when it hears of an abort.
_HEAD_BYTES = 1024  # A note goes as its length and as much as fits in these, and then the rest if there is any.
_EXIT = "the end of the program"


class _Note(NamedTuple):
    """What a rank tells the others."""

    operation: str
    value: Any = None
    error: BaseException | None = None
    status: int = 0  # with which it is exiting


class Group:
    def __init__(self, transport: Transport) -> None:
        self.transport, self.rank, self.size = transport, transport.rank, transport.size
        self._pid, self._busy = os.getpid(), threading.RLock()
        self.agreements = 0  # the same on every rank, so it can name what they make together

    def is_open(self) -> bool:
        return self._pid == os.getpid() and self.transport.is_open()

    def send(self, block: NDArray[Any], peer: int) -> Transfer:
        return transfers.send(self.transport, block, peer)

    def receive(self, block: NDArray[Any], peer: int) -> Transfer:
        return transfers.receive(self.transport, block, peer)

    def share(self, value: Value) -> list[Value]:
        """Every rank's value, which must be small and picklable. It is also a barrier."""
        return self.agree("share", lambda: value)

    def agree(self, operation: str, check: Callable[[], Value]) -> list[Value]:
        """What `check` returned on each rank. If it raised on any, the lowest such rank's error is raised on all."""
        if self.size == 1:
            return [check()]
        if os.getpid() != self._pid:
            raise RuntimeError("a forked process is not a rank, so it cannot take part in a distributed operation")
        if not self.transport.is_open():
            raise RuntimeError(f"{operation}: the communicator has been freed, or its library finalised")
        self.agreements += 1
        try:
            mine = _Note(operation, check())
            pickled = pickle.dumps(mine)
        except Exception as error:
            mine = _Note(operation, error=error)
            pickled = pickle.dumps(mine._replace(error=_portable(error)))
        with self._transferring():
            notes = _finish([self._exchange(pickled)])[0]
        if others := [(rank, note) for rank, note in enumerate(notes) if note.operation != notes[0].operation]:
            rank, note = others[0]
            message = (
                f"the ranks are out of step: rank 0 is at {notes[0].operation}, and rank {rank} at {note.operation}"
            )
            if any(note.operation == _EXIT for note in notes):
                self.abort(message, max(note.status for note in notes) or 1)
            raise RuntimeError(message)
        for rank, note in enumerate(notes):
            if note.error:
                raised = mine.error if rank == self.rank and mine.error else note.error
                if not getattr(raised, "__notes__", None):
                    raised.add_note(f"(found on rank {rank} of {self.size})")
                raise raised
        return [note.value for note in notes]

    def prepare(self, operation: str, make: Callable[[], tuple[Kept, Value]]) -> tuple[Kept, list[Value]]:
        """As `agree`, but `make` returns a pair: what this rank keeps, and what it tells the others."""
        made: list[Any] = []

        def check() -> Any:
            made.extend(make())
            return made[1]

        told = self.agree(operation, check)
        return made[0], told

    @contextmanager
    def moving(self, operation: str) -> Iterator["Deferred"]:
        """Surrounds the part of an operation in which transfers are under way. Wait for them all inside it."""
        deferred = Deferred()
        with self._transferring():
            yield deferred
        deferred.values = self.agree(f"the end of {operation}", deferred.outcome)

    @contextmanager
    def _transferring(self) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        if not self._busy.acquire(blocking=False):  # Each rank's threads would take their turns in another order.
            self.abort(f"two threads of rank {self.rank} are in distributed calls at once")
        try:
            yield
        except BaseException as error:
            traceback.print_exception(error)
            self.abort(f"rank {self.rank} failed in mid-transfer", status_of(error))
        finally:
            self._busy.release()

    def abort(self, message: str, status: int = 1) -> NoReturn:
        program.write(f"tilewright: {message}; ending the job\n{program.take_report()}")
        time.sleep(_FORWARDING_SECONDS)
        self.transport.abort(status)

    def _exchange(self, pickled: bytes) -> Generator[list[Transfer], None, list[_Note]]:
        """Bruck's all-gather, in log2(size) rounds. It yields what it must wait for."""
        known = [pickled]  # from this rank upwards
        while len(known) < self.size:
            below, above = (self.rank - len(known)) % self.size, (self.rank + len(known)) % self.size
            body = pickle.dumps(known[: self.size - len(known)])
            outgoing = np.frombuffer((len(body).to_bytes(8) + body).ljust(_HEAD_BYTES), np.uint8)
            sends = [self.send(part, below) for part in (outgoing[:_HEAD_BYTES], outgoing[_HEAD_BYTES:]) if part.size]
            head = np.empty(_HEAD_BYTES, np.uint8)
            yield [self.receive(head, above)]
            rest = np.empty(max(0, 8 + int.from_bytes(head[:8].tobytes()) - _HEAD_BYTES), np.uint8)
            yield [self.receive(rest, above), *sends] if rest.size else sends
            known += pickle.loads(head[8:].tobytes() + rest.tobytes())
        return [pickle.loads(known[(rank - self.rank) % self.size]) for rank in range(self.size)]


class Deferred:
    """Keeps an error of local work until the transfers are over, when every rank raises it."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self.value: Any = None  # to tell the other ranks at the end
        self.values: list[Any] = []  # what each of them told

    def run(self, work: Callable[..., Value], *arguments: Any) -> Value | None:
        """Do the work, unless an earlier piece has failed."""
        try:
            return None if self.error else work(*arguments)
        except Exception as error:
            self.error = error
            return None

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def take_leave(last_words: Mapping[Group, str], status: int, seconds: float) -> list[str]:
    """Tell every group at once, since each of the other ranks may be waiting in a different one.

    Returns the last words of all who are leaving too, or raises `TimeoutError`.
    """
    notes = {group: pickle.dumps(_Note(_EXIT, words, status=status)) for group, words in last_words.items()}
    heard = _finish([group._exchange(note) for group, note in notes.items()], time.monotonic() + seconds)
    return [note.value for each in heard for note in each if note.operation == _EXIT]


@phase("communication")
def _finish(exchanges: list[Generator[list[Transfer], None, list[_Note]]], end: float = math.inf) -> list[list[_Note]]:
    """Run exchanges side by side until all have ended. Returns their results, in the order in which they did."""
    waiting = {exchange: next(exchange) for exchange in exchanges}
    results: list[list[_Note]] = []

    def are_over() -> bool:
        for exchange in list(waiting):
            try:
                while all(transfer.done for transfer in waiting[exchange]):
                    waiting[exchange] = next(exchange)
            except StopIteration as stop:
                results.append(stop.value)
                del waiting[exchange]
        if waiting and time.monotonic() > end:
            raise TimeoutError
        return not waiting

    transfers.wait_until(are_over)
    return results


def _portable(error: Exception) -> Exception:
    """The error, or the nearest built-in one if it would not survive pickling."""
    try:
        copy = pickle.loads(pickle.dumps(error))
        if str(copy) == str(error):
            return error
    except Exception:
        pass
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return kind(str(error))  # type: ignore[no-any-return]


def status_of(error: BaseException) -> int:
    return 130 if isinstance(error, KeyboardInterrupt) else 1
