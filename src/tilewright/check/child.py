"""The process that measures. It takes orders from its parent, and dies with it."""

import ctypes
import dataclasses
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from tilewright import settings
from tilewright.check import burn_in, on_cpu, on_devices
from tilewright.check.load import Meter
from tilewright.check.results.record import Run
from tilewright.check.sampling import Order, failure

_PR_SET_PDEATHSIG = 1


def perform(order: Order, parent: Connection) -> Run:
    result = order.result
    chosen = {name: result.parameters.get(name) for name in ("arithmetic", "isa")}
    try:
        with settings.config(threads=result.threads, device=result.device, **chosen):
            if result.kind == "burn-in":
                return burn_in.burn(order, parent.send)
            return (on_cpu.WORKLOADS if result.device == "cpu" else on_devices.WORKLOADS)[result.kind](order)
    except Exception as error:
        return failure(error)


def serve(descriptor: int, parent_pid: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:
        return
    parent, meter = Connection(descriptor), Meter()
    with suppress(EOFError):
        while True:
            order = parent.recv()
            run = perform(order, parent)
            parent.send((dataclasses.replace(run, other_cores=meter.other_cores()), order.result.work))


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
