"""Linux's `perf_event_open`, and the units that count."""

import ctypes
import errno
import fcntl
import os
import platform
import resource
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tilewright.machine import interrupts
from tilewright.machine.cgroups import read
from tilewright.measure.counters.events import IN_KERNEL, RAW, SOFTWARE, Code

SYSCALLS = {"x86_64": 298, "aarch64": 241}

# The first version of perf_event_attr, which every kernel takes: type, size, config, read_format and the flags.
_ATTRIBUTES = struct.Struct("=IIQ16xQQ16x")
_WITH_TIMES, _CLOSE_ON_EXEC = 0b11, 8
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 5, 1 << 6
_SELECT_LIMIT = 1024  # select() fails on descriptors from here on
_SPARE_FILES = 64

# PyDLL keeps the GIL, so that Python code starts no threads between one call and the next.
_syscall = ctypes.PyDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long
_limit_lock = threading.RLock()
interrupts.hold_across_forks(_limit_lock)


class Reading(NamedTuple):
    value: int
    enabled: int  # nanoseconds for which the thread ran
    running: int  # those of them in which the event had a counter

    def since(self, start: "Reading") -> "Reading":
        return Reading(*(now - then for now, then in zip(self, start, strict=True)))

    @property
    def ran_backwards(self) -> bool:
        """Whether a difference is negative. The kernel's totals are unsigned, so one that falls below 0 looks huge."""
        return not all(0 <= change < 2**63 for change in self)


class Unit(NamedTuple):
    """The counters of one kind of core. A hybrid CPU has several kinds."""

    name: str
    type: int
    cpus: str  # such as "0-7,16"; empty if all cores are alike

    def covers(self, cpus: set[int]) -> bool:
        spans = [(int(span.split("-")[0]), int(span.split("-")[-1])) for span in self.cpus.split(",") if span]
        return all(any(first <= cpu <= last for first, last in spans) for cpu in cpus)

    def own(self, code: Code) -> Code:
        """The event on this kind of core alone."""
        return Code(self.type, code.config) if code.type == RAW else Code(code.type, self.type << 32 | code.config)


def units(root: Path) -> list[Unit]:
    return [
        Unit(folder.name, int(read(folder / "type") or RAW), read(folder / "cpus"))
        for folder in sorted(root.glob("sys/bus/event_source/devices/*"))
        if folder.name == "cpu" or read(folder / "cpus")
    ]


def on_each(kinds: list[Unit], code: Code) -> list[Code]:
    """The events that between them follow a thread over these kinds of core."""
    return [code] if len(kinds) < 2 or code.type == SOFTWARE else [unit.own(code) for unit in kinds]


def threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))


def open_event(code: Code, thread: int = 0, group: int = -1) -> int:
    """Start to count in a thread, and in all that it starts from now on. Returns a file descriptor."""
    if platform.machine() not in SYSCALLS:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    flags = _INHERIT | _EXCLUDE_HYPERVISOR | (0 if code in IN_KERNEL else _EXCLUDE_KERNEL)
    attributes = ctypes.create_string_buffer(
        _ATTRIBUTES.pack(code.type, _ATTRIBUTES.size, code.config, _WITH_TIMES, flags)
    )
    number, *arguments = map(ctypes.c_long, (SYSCALLS[platform.machine()], thread, -1, group, _CLOSE_ON_EXEC))
    if (file := _syscall(number, attributes, *arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(file)


def read_event(file: int) -> Reading:
    return Reading(*struct.unpack("=3Q", os.read(file, 24)))


@contextmanager
def room_for_files() -> Iterator[Callable[[int], int]]:
    """Yields a function that moves a descriptor out of the program's way, and returns its new number.

    Hundreds of threads times a few events pass the usual limit of 1024 files. The limit is lifted only while they
    are opened: a descriptor above it stays valid.
    """

    def set_aside(file: int) -> int:
        with suppress(OSError):
            moved = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, min(soft, _SELECT_LIMIT))
            os.close(file)
            return moved
        if file < soft - _SPARE_FILES:
            return file
        os.close(file)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    with _limit_lock:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # a sandbox may forbid it
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        try:
            yield set_aside
        finally:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
