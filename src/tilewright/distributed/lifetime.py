"""The start and the end of a rank. If it fails at any time, the job must end, and not leave the others waiting."""

import atexit
import math
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.distributed import exits
from tilewright.distributed.group import Group, status_of, take_leave
from tilewright.distributed.transports import Transport, launchers
from tilewright.distributed.transports.alone import Alone
from tilewright.machine import launch
from tilewright.measure import program

# After a rank has exited with a failure, the others have this long to finish what they are writing.
GRACE_SECONDS = 10.0
_JOIN_SECONDS = "300"
# A process of its own, because MPI_Init holds the GIL. It ends when its input is closed.
_WATCHDOG = """import os, select, sys
if not select.select([0], [], [], int(sys.argv[1]))[0]:
    print(sys.argv[2], file=sys.stderr, flush=True)
    os.kill(os.getppid(), 9)
"""

_groups: list[Group] = []
_status = 0  # with which the program is exiting


def join() -> Group:
    """All the ranks of the job that this process was launched in, or this process alone."""
    if not launch.ranks() and not launch.size_is_hidden():
        return Group(Alone())
    atexit.register(_fail_loudly, os.getpid())
    with _joining_timeout():
        world = watched(launchers.start())
    atexit.unregister(_fail_loudly)
    return world


def watched(transport: Transport) -> Group:
    """A group that hears of this rank's uncaught exception, or of its exit."""
    group = Group(transport)
    if group.size > 1:
        if not _groups:
            _watch_the_program()
        transport.before_finalising(_leave)
        _groups[:] = [*filter(Group.is_open, _groups), group]
    return group


@contextmanager
def _joining_timeout() -> Iterator[None]:
    """MPICH waits for ever for a rank that has exited without joining."""
    seconds = os.environ.get("TILEWRIGHT_JOIN_SECONDS", "").strip() or _JOIN_SECONDS
    if not seconds.isdecimal() or not 0 < int(seconds) < 10**9:
        raise ValueError(f"TILEWRIGHT_JOIN_SECONDS must be a positive whole number, not {seconds!r}")
    message = (
        f"tilewright: rank {launch.rank()} has waited {seconds} s for the others to import tilewright.distributed; "
        "ending the job. If none has failed, raise TILEWRIGHT_JOIN_SECONDS"
    )
    with subprocess.Popen([sys.executable, "-IS", "-c", _WATCHDOG, seconds, message], stdin=subprocess.PIPE) as dog:
        try:
            yield
        finally:
            dog.kill()


def _fail_loudly(pid: int) -> None:
    """Of a rank that never joined, MPICH's launcher notices a signal but not a status."""
    if pid == os.getpid() and _has_raised():
        program.write(f"tilewright: rank {launch.rank()} could not join; ending the job\n")
        signal.raise_signal(signal.SIGKILL)


def _has_raised() -> bool:
    """Whether an exception has ended the program, whatever hook reported it."""
    return hasattr(sys, "last_value")


def _note_exit(code: object) -> None:
    global _status
    _status = code % 256 if isinstance(code, int) else int(code is not None)


def _watch_the_program() -> None:
    report = sys.excepthook

    def report_and_abort(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        report(kind, error, trace)
        for group in filter(Group.is_open, _groups):
            group.abort(f"rank {group.rank} raised {kind.__name__}", status_of(error))

    sys.excepthook = report_and_abort
    exits.watch(_note_exit)
    atexit.register(_leave)


def _leave() -> None:
    """A launcher would mix the ranks' profiles up, so a group of them all hands those to its first rank to write."""
    if isinstance(ending := sys.exception(), SystemExit):  # The program finalises its library in a `finally` block.
        _note_exit(ending.code)
    groups, status = list(filter(Group.is_open, _groups)), _status or int(_has_raised())
    _groups.clear()
    if not groups:
        return
    whole = next((group for group in groups if group.size == launch.ranks()), None)
    last_words = {group: program.take_report() if group is whole else "" for group in groups}
    try:
        heard = take_leave(last_words, status, GRACE_SECONDS if status else math.inf)
    except TimeoutError:
        groups[0].abort(f"rank {groups[0].rank} exited with status {status}, and the others did not follow", status)
    except BaseException as error:
        groups[0].abort(f"rank {groups[0].rank} raised {type(error).__name__} as it exited", status_of(error))
    if whole and whole.rank == 0:
        program.write("".join(heard))
