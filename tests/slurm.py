"""A real Slurm on one machine, with its own key, sockets and state in a temporary folder."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from jobs import kill

HOST = socket.gethostname().partition(".")[0]
DEAD_HOST = "deadnode"  # configured, but it never answers
ALIAS = "twin"  # a second node on this machine, which jobs get only by name

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
NodeName={alias} NodeAddr=127.0.0.1 Port={ports[3]} CPUs={cpus} Weight=100
NodeName={dead} NodeAddr=127.0.0.1 Port={ports[2]} CPUs={cpus} State=DOWN
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@contextlib.contextmanager
def running():
    """Yields the variables under which Slurm's commands reach it."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        fields = {"host": HOST, "dead": DEAD_HOST, "user": getpass.getuser(), "cpus": max(2, os.cpu_count())}
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, ports=_free_ports(4), alias=ALIAS, **fields)
        )
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        # Over UCX, MPICH now and then sends Slurm's PMI a longer line than that reads.
        variables = {"SLURM_CONF": str(folder / "slurm.conf"), "MPIR_CVAR_CH4_NETMOD": "ofi"}
        environment, log = os.environ | variables, stack.enter_context((folder / "log").open("w"))

        def start(name, *arguments):
            program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
            stack.callback(kill, subprocess.Popen([program, *arguments], env=environment, stdout=log, stderr=log))

        def wait_for(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)

        def is_idle():
            states = subprocess.run(["sinfo", "-Nh", "-o%t"], env=environment, capture_output=True, text=True)
            return states.stdout.split().count("idle") == 2

        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        start("munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", HOST)
        start("slurmd", "-D", "-N", ALIAS)
        wait_for(is_idle)
        yield variables


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
