"""Blocks of any size and strides, moving between ranks while this one computes.

A block goes as a queue of pieces, so no count overflows and packing needs little memory. MPI and OpenSHMEM move data
only while they are being called, so a thread keeps calling them for as long as anything is under way.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tilewright.backends.offload import streaming
from tilewright.distributed.transports import Progress, Transport
from tilewright.machine import affinity
from tilewright.measure.events import note_bytes, phase

# A rank that waits yields its core for this long, and then sleeps, since the rank that it waits for may need the core.
SPIN_SECONDS = 2e-3
# A sleep lasts this share of the time for which nothing has moved, within these bounds.
SLEEP_SHARE, LEAST_SLEEP, LONGEST_SLEEP = 0.25, 1e-4, 2e-3
# A call into the library that takes this many times as long as the quickest had work to do. So many may come in a row.
BUSY_CALL, MOST_CALLS = 4, 64


@dataclass
class Transfer:
    """One block on its way. Its memory must be left alone until it is done."""

    unfinished: int  # pieces
    after: "Transfer | None" = None  # which must be done before this one starts

    @property
    def done(self) -> bool:
        return not self.unfinished

    @property
    def may_start(self) -> bool:
        return self.after is None or self.after.done


@dataclass
class Traffic:
    """Totals since the start of the process."""

    sent: int = 0  # bytes
    waited: float = 0  # seconds


@dataclass
class _Channel:
    """One direction between this rank and another."""

    queued: deque[tuple[Transfer, Progress]] = field(default_factory=deque)
    moving: deque[tuple[Transfer, Progress]] = field(default_factory=deque)


traffic = Traffic()
_channels: dict[tuple[Transport, str, int], _Channel] = {}  # only those with work
_lock = threading.Lock()  # over the channels, and every call to a transport
_posted = threading.Event()
_thread: threading.Thread | None = None
_failure: BaseException | None = None
_quickest_call = math.inf  # seconds


def send(transport: Transport, block: NDArray[Any], peer: int, after: Transfer | None = None) -> Transfer:
    """Begin to send a block to another rank, which must receive blocks of the same shapes in the same order.

    A block that is still arriving is passed on `after` that transfer.
    """
    traffic.sent += block.nbytes
    return _post(transport, transport.send, block, peer, after)


def receive(transport: Transport, block: NDArray[Any], peer: int) -> Transfer:
    """Begin to fill a block with the next that another rank sends."""
    return _post(transport, transport.receive, block, peer)


def wait(transfers: Iterable[Transfer]) -> None:
    """Return when all of these are done."""
    pending = list(transfers)
    wait_until(lambda: all(transfer.done for transfer in pending))


@phase("communication")
def wait_until(is_over: Callable[[], bool]) -> None:
    """Move data until the condition holds."""
    began = moved = time.perf_counter()
    while not is_over():
        if advance():
            moved = time.perf_counter()
        elif (idle := time.perf_counter() - moved) < SPIN_SECONDS:
            os.sched_yield()
        else:
            _sleep(idle)
    traffic.waited += time.perf_counter() - began


@phase("communication")
def in_background() -> None:
    """Keep what has been posted moving while the caller computes. Without this, it moves only inside `wait`."""
    global _thread
    advance()
    if _channels and all(transport.any_thread for transport, _, _ in list(_channels)):
        if _thread is None:
            _thread = threading.Thread(target=_keep_moving, name="tilewright-transfers", daemon=True)
            with affinity.unpinned():
                _thread.start()
        _posted.set()


def _pieces(block: NDArray[Any], most_bytes: int) -> Iterator[NDArray[Any]]:
    if block.nbytes <= most_bytes:
        return iter([block] if block.size else [])
    return (block[index] for index in streaming.pieces(block.shape, most_bytes // block.itemsize))


@phase("communication")
def _post(
    transport: Transport,
    move: Callable[[NDArray[Any], int], Progress],
    block: NDArray[Any],
    peer: int,
    after: Transfer | None = None,
) -> Transfer:
    steps = [move(piece, peer) for piece in _pieces(block, transport.piece_bytes)]
    transfer = Transfer(len(steps), after)
    note_bytes("communication", block.nbytes)
    with _lock:
        channel = _channels.setdefault((transport, move.__name__, peer), _Channel())
        channel.queued.extend((transfer, step) for step in steps)
    return transfer


def advance() -> bool:
    """Take every piece as far as it goes now. Returns whether any arrived, or kept the library busy."""
    if _failure:
        raise _failure
    arrived = False
    with _lock:
        began = time.perf_counter()
        for key, channel in list(_channels.items()):
            arrived |= _advance_channel(channel, key[0].window)
            if not channel.moving and not channel.queued:
                del _channels[key]
        return arrived or time.perf_counter() - began > LEAST_SLEEP * len(_channels) > 0


def _advance_channel(channel: _Channel, window: int) -> bool:
    """Pieces start in order and are seen to end in order, so only the oldest is worth asking about."""
    arrived = False
    while channel.moving and _ends(*channel.moving[0]):
        channel.moving.popleft()
        arrived = True
    while channel.queued and len(channel.moving) < window and channel.queued[0][0].may_start:
        piece = channel.queued.popleft()
        if _ends(*piece):
            arrived = True
        else:
            channel.moving.append(piece)
    return arrived


def _ends(transfer: Transfer, step: Progress) -> bool:
    """Over TCP, one call moves only a few packets. A call that takes long has moved some, so it is repeated."""
    global _quickest_call
    for _ in range(MOST_CALLS):
        began = time.perf_counter()
        if next(step, True) is True:
            transfer.unfinished -= 1
            return True
        seconds = time.perf_counter() - began
        _quickest_call = min(_quickest_call, seconds)
        if seconds < BUSY_CALL * _quickest_call:
            break
    return False


def _sleep(idle: float) -> None:
    time.sleep(min(max(SLEEP_SHARE * idle, LEAST_SLEEP), LONGEST_SLEEP))


def _keep_moving() -> None:
    global _failure
    try:
        while _posted.wait():
            _posted.clear()
            moved = time.perf_counter()
            while _channels:
                if advance():
                    moved = time.perf_counter()
                else:
                    _sleep(time.perf_counter() - moved)
    except BaseException as error:  # which the next wait raises
        _failure = error
