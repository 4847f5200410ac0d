"""Share a host's cores and GPUs among the ranks that run on it."""

import math
import os
import socket
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tilewright.distributed.group import Group
from tilewright.machine import affinity, cgroups, cores, launch

_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")


class Place(NamedTuple):
    """Where a rank runs, and what the launcher has given it."""

    host: str
    cores: frozenset[int]
    quota: float | None = None  # in cores
    cgroup: str = ""
    gpus: tuple[str | None, ...] = ()


def here() -> Place:
    return Place(
        socket.gethostname(),
        frozenset(affinity.allowed()),
        cgroups.cpu_quota(),
        cgroups.read(cgroups.ROOT / "proc/self/cgroup"),
        tuple(map(os.environ.get, _VISIBLE_GPUS)),
    )


def core_share(places: Sequence[Place], rank: int) -> int:
    """A core is split evenly among the ranks that may run on it, and a quota among those in its cgroup."""
    mine = places[rank]
    neighbours = [place for place in places if place.host == mine.host]
    users = Counter(core for place in neighbours for core in place.cores)
    share = math.floor(sum(Fraction(1, users[core]) for core in mine.cores))
    if mine.quota:
        share = min(share, math.ceil(mine.quota) // sum(place.cgroup == mine.cgroup for place in neighbours))
    return max(share, 1)


def seat(places: Sequence[Place], rank: int) -> launch.Seat:
    mine = places[rank]
    peers = [peer for peer, place in enumerate(places) if (place.host, place.gpus) == (mine.host, mine.gpus)]
    return launch.Seat(peers.index(rank), len(peers))


def settle(world: Group) -> None:
    if world.size > 1:
        places = world.agree("the start of the program", here)
        cores.share_with_ranks(share := core_share(places, world.rank))
        if share < len(places[world.rank].cores):
            affinity.unpin()  # OpenMP pins all the ranks that share cores to the same one.
        os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", str(share))  # which PoCL reads when it is first used
        launch.seat = seat(places, world.rank)
