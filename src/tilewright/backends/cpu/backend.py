"""The CPU's row of the registry, which runs stencils. Products go straight to the gufuncs in `loops`."""

from collections.abc import Sequence
from typing import Any

from tilewright.backends import protocol
from tilewright.backends.cpu.stencils import launch
from tilewright.backends.cpu.stencils.replay import Replay
from tilewright.settings import Settings


class CpuRunner(protocol.HostArrays):
    sweep = staticmethod(launch.sweep)
    evolve = staticmethod(launch.Evolution)
    launch_for = staticmethod(launch.launch_for)

    def record(
        self, used: Any, values: Sequence[Any], roles: Sequence[int], written: Sequence[int], /
    ) -> protocol.Replay | None:
        can_replay = isinstance(used, launch.Launch) and Replay.suits(values)
        return Replay(used, values, roles, written).run if can_replay else None


_RUNNER = CpuRunner()


def runner_for(arrays: Sequence[Any], settings: Settings) -> protocol.ReplayingRunner:
    return _RUNNER
