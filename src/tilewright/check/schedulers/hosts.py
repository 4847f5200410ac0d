"""Host lists as engineers write them, and the different names that one host goes by."""

import itertools
import math
import os
import re
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from tilewright.machine import storage

MOST_HOSTS = 100_000
_MOST_CHARACTERS = 10_000_000
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")  # which is safe in a directive and as a file's name


def expand(text: str) -> list[str]:
    """`node[01-16,20],gpu1 rack[1-2]n[1-4]`, in order and without repeats."""
    names: list[str] = []
    for item in re.findall(r"(?:[^\s,\[]|\[[^\[\]]*\]?)+", text):
        if len(item) > 10_000:
            raise ValueError(f"{item[:60]!r} is too long for a host")
        pieces = re.split(r"\[([^\[\]]*)\]", item)
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces[:17])]
        if pieces[17:] or len(names) + math.prod(map(len, choices)) > MOST_HOSTS:
            raise ValueError(f"with {item[:60]}, there are more than {MOST_HOSTS:,} hosts, or too many ranges")
        for name in map("".join, itertools.product(*choices)):
            if not _NAME.fullmatch(name):
                raise ValueError(f"{item[:60]!r} is neither a host's name nor a range such as node[01-16]")
            names.append(name)
    return list(dict.fromkeys(names))


def _numbers(ranges: str) -> list[str]:
    def each() -> Iterator[str]:
        for part in ranges.split(","):
            found = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part.strip())
            if not found or int(found[2] or found[1]) < int(found[1]):
                raise ValueError(f"[{ranges[:60]}] is not a rising range such as [01-16,20]")
            yield from (str(n).zfill(len(found[1])) for n in range(int(found[1]), int(found[2] or found[1]) + 1))

    return list(itertools.islice(each(), MOST_HOSTS + 1))


def read(path: Path) -> list[str]:
    """Lists, with # comments. The slots of an MPI host file (`node1:8`, `node1 slots=8`) are passed over."""
    names: dict[str, None] = {}
    with storage.naming(path), path.open(encoding="utf-8-sig") as file:
        if len(text := file.read(_MOST_CHARACTERS + 1)) > _MOST_CHARACTERS:
            raise ValueError("too large for a list of hosts")
        for number, line in enumerate(text.split("\n"), 1):
            try:
                listed = expand(re.sub(r":\d+(?!\S)|\s[\w-]+=\S*", "", line.partition("#")[0]))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
            names |= dict.fromkeys(listed)
            if len(names) > MOST_HOSTS:
                raise ValueError(f"line {number}: there are more than {MOST_HOSTS:,} hosts")
        if not names:
            raise ValueError("it names no host")
    return list(names)


def matcher(known: Iterable[str]) -> Callable[[str], str | None]:
    """Finds the one known name that is a given one, but for its case or for a domain that either of them omits."""
    by_short_name = defaultdict(list)
    for each in known:
        by_short_name[each.lower().partition(".")[0]].append(each)

    def match(name: str) -> str | None:
        ours = f"{name.lower()}."
        near = by_short_name[ours.partition(".")[0]]
        alike = [each for each in near if (theirs := f"{each.lower()}.").startswith(ours) or ours.startswith(theirs)]
        return name if name in alike else alike[0] if len(alike) == 1 else None

    return match


def own_name(names: Sequence[str]) -> str:
    """What the scheduler calls this host, in a job on these nodes. In doubt, it takes none of their names."""
    if not names:
        return socket.gethostname()
    if told := os.environ.get("SLURMD_NODENAME"):
        return told
    return names[0] if len(names) == 1 else matcher(names)(socket.gethostname()) or socket.gethostname()
