"""Real jobs under `mpiexec` and `oshrun`. A `Job` stays up, so that many tests share its start and its compiles."""

import contextlib
import os
import subprocess
import sys
import textwrap
import traceback
from multiprocessing.connection import Client, Listener, wait
from pathlib import Path

import cloudpickle
import psutil

TRANSPORTS = ("mpi", "shmem")
SECONDS = 90


def launcher(transport, count):
    if transport == "mpi":
        return [str(Path(sys.executable).with_name("mpiexec")), "-n", str(count)]
    return ["oshrun", "--oversubscribe", "-n", str(count)]


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TILEWRIGHT_", "OMP_NUM_"))}
    inherited["TILEWRIGHT_CACHE"] = os.environ["TILEWRIGHT_CACHE"]
    fixed = {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
        "OPENBLAS_NUM_THREADS": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "UCX_TLS": "sm,self",
        "OMPI_MCA_odls_base_sigkill_timeout": "0",  # or ending a failed job takes a second or two
    }
    return inherited | fixed | variables


def kill(process):
    if process.poll() is None:
        for each in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
            with contextlib.suppress(psutil.Error):
                each.kill()
    process.wait()


def run_command(transport, count, command, **variables):
    """Run a job to its end, whatever its status. A hang fails the test."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*launcher(transport, count), *command], env=environment(**variables), text=True, **pipes
    ) as job:
        try:
            printed = job.communicate(timeout=SECONDS)
        finally:
            kill(job)
    return subprocess.CompletedProcess(job.args, job.returncode, *printed)


def run_script(transport, count, script, **variables):
    preamble = "import numpy as np, tilewright as tw\nfrom tilewright import distributed\n"
    return run_command(transport, count, [sys.executable, "-c", preamble + textwrap.dedent(script)], **variables)


class Job:
    def __init__(self, transport, count, folder):
        self.transport, self.count, self.folder, self.process = transport, count, folder, None

    def run(self, function, *arguments):
        """What the function returns on each rank. An exception on any, or a hang, fails the test."""
        if self.process is None:
            self._start()
        cloudpickle.register_pickle_by_value(sys.modules[function.__module__])
        results = {}
        try:
            for connection in self.connections:
                connection.send_bytes(cloudpickle.dumps((function, arguments)))
            while len(results) < self.count:
                ready = wait(self.connections, SECONDS)
                assert ready, f"only ranks {sorted(results)} returned"
                for connection in ready:
                    rank, failure, results[rank] = connection.recv()
                    assert not failure, f"on rank {rank}:\n{failure}"
        except BaseException:
            kill(self.process)
            self._forget()
            raise
        return [results[rank] for rank in range(self.count)]

    def close(self):
        if process := self.process:
            self._forget()
            try:
                assert process.wait(SECONDS) == 0
            finally:
                kill(process)

    def _start(self):
        with Listener(str(self.folder / "socket"), backlog=self.count) as listener:
            command = [*launcher(self.transport, self.count), sys.executable, "-W", "error", __file__, listener.address]
            self.process = subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL)
            self.connections = [listener.accept() for _ in range(self.count)]

    def _forget(self):
        self.process = None
        for connection in self.connections:
            connection.close()


def serve(address):
    with Client(address) as connection, contextlib.suppress(EOFError):
        from tilewright import distributed

        while True:
            function, arguments = cloudpickle.loads(connection.recv_bytes())
            try:
                connection.send((distributed.rank, None, function(*arguments)))
            except BaseException:
                connection.send((distributed.rank, traceback.format_exc(), None))


if __name__ == "__main__":
    serve(sys.argv[1])
