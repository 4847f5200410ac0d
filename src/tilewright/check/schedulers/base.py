"""What tilewright needs of a scheduler."""

import shlex
import shutil
import subprocess
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Sequence
from os import environ, pathsep
from pathlib import Path
from typing import NamedTuple

JOB_NAME = "tilewright"
TIMEOUT_SECONDS = 120
# Most of these choose which jobs a command sees, and a job that squeue does not list has ended. The last makes
# qsub pass over the #PBS lines, so that any host would answer for the one that they name.
_UNWANTED_VARIABLES = ("SQUEUE_", "SINFO_", "SCANCEL_", "PBS_QSTAT_", "PBS_DPREFIX")


class Node(NamedTuple):
    name: str
    trouble: str = ""  # its state, if no job can start there
    is_dead: bool = False  # whether a job that has started is lost too
    cpus: str = ""
    gpus: str = ""
    memory: str = ""
    host: str = ""  # by which a job asks for it, if that is not its name


class Scheduler(ABC):
    canceller: str

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def submitter(self, log: Path) -> list[str]:
        """Run in the log's folder, this reads a script from standard input, and prints the job's identifier."""

    @abstractmethod
    def directives(self, nodes: Sequence[Node], minutes: int) -> list[str]:
        """Ask for the whole of each node. No path goes here, since each scheduler reads quotes in its own way."""

    @abstractmethod
    def launcher(self, count: int) -> str:
        """Shell text that starts the command after it once on each host."""

    @abstractmethod
    def nodes(self) -> dict[str, Node]: ...

    @abstractmethod
    def unfinished(self, jobs: Sequence[str]) -> dict[str, bool]:
        """Those of the jobs that have not ended, and whether each has started."""

    def refuse_options(self, options: Sequence[str]) -> None:
        """Raise ValueError for any that would put one host's record under another's name."""
        return


def run(*command: str, script: bytes = b"", folder: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    if not shutil.which(command[0]):
        raise FileNotFoundError(f"{command[0]} is not on the path")
    variables = {name: value for name, value in environ.items() if not name.startswith(_UNWANTED_VARIABLES)}
    try:
        return subprocess.run(
            command, input=script, cwd=folder, env=variables, capture_output=True, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"{command[0]} gave no answer in {TIMEOUT_SECONDS} s") from None


def ask(*command: str, script: bytes = b"", folder: Path | None = None) -> str:
    """What a command prints. A failure is an OSError."""
    done = run(*command, script=script, folder=folder)
    if done.returncode:
        raise OSError(complaint(done) or f"{command[0]} ended with status {done.returncode}")
    return done.stdout.decode(errors="replace")


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """What a command wrote to standard error, in one line."""
    return "; ".join(line for line in done.stderr.decode(errors="replace").splitlines() if line.strip())


def quoted(*words: str) -> str:
    """For a shell. No line starts with a word's own text, since sbatch obeys #PBS lines wherever they stand."""
    return shlex.join(words).replace("\n", "''\n''")


def program(name: str) -> str:
    """That of this Python's environment, if it has one. A job may start with another path."""
    found = shutil.which(name, path=pathsep.join([sysconfig.get_path("scripts"), environ.get("PATH", "")]))
    return str(Path(found).absolute()) if found else name
