"""Compiled code on disk, one file for each routine, so that only the first process to need it has to compile it.

An entry is executable code. So it is read only if it, and every folder on the way to it, belongs to this user or to
root and cannot be replaced by anybody else. Whatever goes wrong here, the code is compiled instead.
"""

import functools
import marshal
import os
import re
import stat
import sys
from contextlib import suppress
from importlib.util import source_hash
from typing import Any

import llvmlite

VARIABLE = "TILEWRIGHT_CACHE"
MOST_BYTES = 64 << 20
_WRITES_BETWEEN_TRIMS = 32  # on average
_TRIMMED_SHARE = 0.85  # of the limit, which leaves room for the writes until the next trim
_CHECKSUM_BYTES = 8
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# These folders write no code for the CPU, and nothing that does may import them. Every process would have to read them.
_IRRELEVANT = {"__pycache__", "cli", "check", "bench", "files", "info", "distributed", "cuda", "opencl", "offload"}
_OUR_FILES = r"\w+-[0-9a-f]{16}\.kernel(\.[0-9a-f]+)?"  # The folder may hold others, which are never touched.


def _hash_of_source() -> bytes | None:
    """None if the package is not installed as files of source code."""
    texts, waiting = [], [_PACKAGE]
    try:
        for folder in waiting:
            for name in sorted(os.listdir(folder)):
                if name.endswith(".py"):
                    with open(f"{folder}/{name}", "rb", buffering=0) as file:
                        texts.append(file.read())
                elif name.isidentifier() and name not in _IRRELEVANT and os.path.isdir(f"{folder}/{name}"):
                    waiting.append(f"{folder}/{name}")
    except OSError:
        return None
    return source_hash(b"\0".join(texts)) if texts else None


# This is taken at import, because the package may be upgraded while a process runs.
_source = _hash_of_source()
_modules_when_last_compared = len(sys.modules)
write_error = ""  # why the last write that failed did so


@functools.cache
def _environment() -> str:
    """All that generated code depends on, apart from the routine and its variant."""
    c_library = os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else ""
    return repr(
        (_source, llvmlite.__version__, sys.implementation.cache_tag, sys.abiflags, os.uname().machine, c_library)
    )


def entry_name(stem: str, description: str) -> str:
    """A name that only code with this description, from this very release and platform, can have."""
    return f"{stem}-{source_hash(f'{_environment()}{description}'.encode()).hex()}"


@functools.cache
def location() -> str | None:
    """The folder that the variables name, or None if the cache is off."""
    chosen, users = os.environ.get(VARIABLE, "").strip(), os.environ.get("XDG_CACHE_HOME", "")
    if chosen.lower() == "off":
        return None
    with suppress(OSError):  # The working directory may have been deleted.
        if chosen:
            return os.path.abspath(os.path.expanduser(chosen))
    users = users if os.path.isabs(users) else os.path.expanduser("~/.cache")
    return os.path.join(users, "tilewright") if os.path.isabs(users) and not chosen else None


def why_unused() -> str | None:
    """What keeps the cache from being read and written, if anything does."""
    if not (folder := location()):
        return f"{VARIABLE} is off, or there is no home folder"
    if not _source:
        return "tilewright's source files cannot be read"
    for path in {folder, os.path.realpath(folder)}:
        while True:
            with suppress(OSError):  # What does not exist yet will be ours.
                if not _is_safe(os.stat(path)):
                    return f"{path} belongs to another user, or others can write to it"
            if path == (path := os.path.dirname(path)):
                break
    nearest = folder
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder"
    return None if nearest == folder or os.access(nearest, os.W_OK) else f"no folder can be made in {nearest}"


def _is_safe(status: os.stat_result) -> bool:
    """In a sticky folder such as /tmp, others can add files but cannot replace ours."""
    is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    return status.st_uid in (0, os.geteuid()) and bool(is_sticky or not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


@functools.cache
def _open_folder() -> str:
    """The real path of the folder, once it exists and is safe. Raises OSError, which is not remembered, until then."""
    folder = os.path.realpath(location() or "", strict=True)
    if why := why_unused():
        raise PermissionError(why)
    return folder


def read(name: str) -> Any:
    """What was written under this name, or None."""
    try:
        descriptor = os.open(f"{_open_folder()}/{name}.kernel", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            is_entry = stat.S_ISREG(status.st_mode) and _is_safe(status) and status.st_size <= MOST_BYTES
            data = os.read(descriptor, status.st_size) if is_entry else b""
        finally:
            os.close(descriptor)
    except OSError:
        return None
    checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    return marshal.loads(content) if checksum == source_hash(name.encode() + content) else None


def write(name: str, value: Any) -> None:
    """Keep tuples of strings and bytes under a name from `entry_name`, if that is possible."""
    global write_error
    try:
        if location() and _source_is_unchanged():
            _write(name, marshal.dumps(value))
            if source_hash(name.encode())[0] % _WRITES_BETWEEN_TRIMS == 0:
                _trim()
    except OSError as error:
        write_error = error.strerror or str(error)


def _write(name: str, content: bytes) -> None:
    """A reader sees the whole file or none. The checksum finds one that a crash or the disk has damaged."""
    path = f"{_create_folder()}/{name}.kernel"
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=0o644)) as file:
            file.write(source_hash(name.encode() + content) + content)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _create_folder() -> str:
    """The user's own cache is private. A folder that the variable names may be meant for others to read."""
    if not os.path.isdir(folder := location() or ""):
        if why := why_unused():
            raise PermissionError(why)
        missing = [folder]
        while not os.path.exists(parent := os.path.dirname(missing[-1])):
            missing.append(parent)
        for path in reversed(missing):
            with suppress(FileExistsError):
                os.mkdir(path, 0o755 if os.environ.get(VARIABLE, "").strip() else 0o700)
        _open_folder.cache_clear()
    return _open_folder()


def _source_is_unchanged() -> bool:
    """A module that was imported after an upgrade would put the new release's code under the old one's names."""
    global _modules_when_last_compared
    if (modules := len(sys.modules)) != _modules_when_last_compared:
        if _hash_of_source() != _source:
            return False
        _modules_when_last_compared = modules
    return True


def _entries() -> list[tuple[float, int, str]]:
    """When each entry was last used, its size and its path, from the oldest on."""
    found = []
    with suppress(OSError), os.scandir(_open_folder()) as files:
        for file in files:
            with suppress(OSError):  # Another process may be trimming too.
                if re.fullmatch(_OUR_FILES, file.name):
                    status = file.stat(follow_symlinks=False)
                    found.append((max(status.st_atime, status.st_mtime), status.st_size, file.path))
    return sorted(found)


def _trim() -> None:
    kept = _entries()
    excess = sum(size for _, size, _ in kept) - _TRIMMED_SHARE * MOST_BYTES
    for _, size, path in kept:
        if excess <= 0:
            break
        with suppress(OSError):
            os.unlink(path)
            excess -= size


def require_writable() -> None:
    """Raise OSError, with the cause, unless new entries can be kept."""
    if why := why_unused():
        raise PermissionError(f"the cache cannot be used: {why}")
    if not os.access(folder := _create_folder(), os.W_OK):
        raise PermissionError(f"the cache cannot be filled: {folder} is read-only")


def describe() -> dict[str, Any]:
    """Plain JSON data, for `tilewright info`."""
    sizes = [size for _, size, _ in _entries()]
    facts = {"folder": location(), "entries": len(sizes), "used_bytes": sum(sizes), "limit_bytes": MOST_BYTES}
    is_read_only = os.path.isdir(folder := location() or "") and not os.access(folder, os.W_OK)
    return facts | {"read_only": is_read_only, "unused_because": why_unused()}
