"""Start a child, hear from it, and end it. Whatever becomes of it is put down to the run that it was making."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Pipe

from tilewright.check.results.record import Reading, Run
from tilewright.check.sampling import Order
from tilewright.machine import affinity, launch

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LAST_WORDS = 400  # bytes
_DYING_SECONDS = 2  # One that is stuck in a driver may never go.


class Child:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._output = timeout, os.memfd_create("output")
        self.connection, theirs = Pipe()
        launch.claim()
        affinity.unpin()  # The child inherits this thread's cores.
        command = [sys.executable, "-P", "-m", "tilewright.check.child", str(theirs.fileno()), str(os.getpid())]
        # NumPy only verifies, and its threads would spin on into the timing.
        variables = os.environ | dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"), "1")
        # The child inherits this mask. A scheduler signals every process, and that must not pass for a crash.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def start(self, order: Order) -> None:
        # Only a burn-in gives signs of life while it is timed.
        self.order, self._heard = order, time.monotonic() + (0 if order.result.kind == "burn-in" else order.seconds)
        with suppress(OSError):  # If it is dead already, `news` will say how.
            self.connection.send(order)

    def news(self) -> Run | Reading | None:
        """Never waits. A `Run` ends the order."""
        if not self.connection.poll():
            is_hung = time.monotonic() - self._heard > self._timeout
            return Run("failed", f"hung: no answer in {self._timeout:g} s") if is_hung else None
        try:
            message: tuple[Run, float] | Reading | None = self.connection.recv()
        except (EOFError, OSError):
            return Run("failed", self._cause_of_death())
        self._heard = time.monotonic()
        if isinstance(message, tuple):
            run, self.order.result.work = message
            return run
        return message

    def end(self) -> None:
        if self._process.returncode is None:  # Until it is reaped, its number cannot be another's.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._reap()
        self.connection.close()
        os.close(self._output)

    def _reap(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_SECONDS)
        return self._process.returncode or 0

    def _cause_of_death(self) -> str:
        status = self._reap()
        start = max(0, os.fstat(self._output).st_size - _LAST_WORDS)
        words = os.pread(self._output, _LAST_WORDS, start).decode(errors="replace").strip().rpartition("\n")[2]
        cause = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"crashed with status {status}"
        return f"{cause} ({words})" if words else cause
