"""Slurm."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tilewright.check.schedulers.base import JOB_NAME, Node, Scheduler, ask
from tilewright.info import probes


class Slurm(Scheduler):
    canceller = "scancel"

    def is_installed(self) -> bool:
        return bool(shutil.which("sbatch"))

    def submitter(self, log: Path) -> list[str]:
        """Slurm reads the whole path as a pattern, even the working directory's part, unless it holds a backslash."""
        special = "\\" if "\\" in str(log) else "%"
        return ["sbatch", "--parsable", f"--output={str(log).replace(special, 2 * special)}"]

    def directives(self, nodes: Sequence[Node], minutes: int) -> list[str]:
        options = (
            f"--job-name={JOB_NAME}",
            f"--nodelist={','.join(node.name for node in nodes)}",
            f"--nodes={len(nodes)}",
            "--ntasks-per-node=1",
            "--exclusive",
            "--mem=0",
            f"--time={minutes}",
            "--no-requeue",
            "--open-mode=append",
        )
        return [f"#SBATCH {option}" for option in options]

    def launcher(self, count: int) -> str:
        try:
            interface = "pmix" if probes.run("mpi")["library"].startswith("Open MPI") else "pmi2"
        except RuntimeError as error:
            raise ValueError(f"one job across hosts needs MPI: {error}") from error
        return f"srun --mpi={interface} --cpu-bind=none --kill-on-bad-exit"

    def nodes(self) -> dict[str, Node]:
        found = {}
        for name, state in map(str.split, ask("sinfo", "--all", "--Node", "--noheader", "--format=%N %T").splitlines()):
            is_dead = state.startswith("down") or "*" in state  # A star marks one that does not respond.
            takes_no_jobs = is_dead or re.match("drain|fail|future|inval", state)
            found[name] = Node(name, state if takes_no_jobs else "", is_dead)
        return found

    def unfinished(self, jobs: Sequence[str]) -> dict[str, bool]:
        """A completing job has ended, though on a sick node it may be listed for ever.

        Every user's jobs are listed, since a colleague may have submitted to the same folder.
        """
        states = dict(map(str.split, ask("squeue", "--all", "--noheader", "--format=%i %T").splitlines()))
        return {job: states[job] != "PENDING" for job in jobs if states.get(job, "COMPLETING") != "COMPLETING"}
