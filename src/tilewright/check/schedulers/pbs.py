"""PBS Pro (with OpenPBS) and Torque, which share their commands but ask for nodes differently."""

import re
import shutil
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tilewright.check.schedulers.base import JOB_NAME, Node, Scheduler, ask, complaint, program, quoted, run

_HOST = "resources_available.host"
# PBS Pro and Torque say in these ways that the job with this sequence number has ended.
_ENDED = re.compile(r"Unknown Job Id (?:Error )?(\d+)|qstat: (\d+)\S* Job has finished")
# -C changes what counts as a directive.
_MOVES_THE_JOB = re.compile(r"^-C|(^|^-l|,)\s*(?i:select|nodes|host)\s*=")


class _Pbs(Scheduler):
    canceller = "qdel"
    signature: str  # in what `qstat --version` prints
    resources: tuple[str, ...]  # what pbsnodes calls a node's processors, GPUs and memory

    @abstractmethod
    def placement(self, nodes: Sequence[Node]) -> list[str]: ...

    def is_installed(self) -> bool:
        if not shutil.which("qstat"):
            return False
        done = run("qstat", "--version")
        return bool(re.search(self.signature.encode(), done.stdout + done.stderr))

    def submitter(self, log: Path) -> list[str]:
        """It names the log itself, by the job's number."""
        return ["qsub"]

    def directives(self, nodes: Sequence[Node], minutes: int) -> list[str]:
        requests = [*self.placement(nodes), f"walltime={minutes // 60:02}:{minutes % 60:02}:00"]
        options = [f"-N {JOB_NAME}", "-S /bin/sh", "-j oe", "-r n", *(f"-l {request}" for request in requests)]
        return [f"#PBS {option}" for option in options]

    def launcher(self, count: int) -> str:
        """The node file may name a host once for each of its processors. Open MPI would fill the first host first."""
        return (
            """hosts=$(mktemp) && trap 'rm -f "$hosts"' EXIT && uniq "$PBS_NODEFILE" >"$hosts" &&\n"""
            f'{quoted(program("mpiexec"))} -n {count} -machinefile "$hosts" --map-by node --bind-to none'
        )

    def listing(self) -> dict[str, dict[str, str]]:
        return _stanzas(ask("pbsnodes", "-a"))

    def nodes(self) -> dict[str, Node]:
        found = {}
        for name, facts in self.listing().items():
            state = facts.get("state", "")
            is_dead = bool(re.search("down|unknown|stale|unresolvable", state, re.IGNORECASE))
            amounts = (facts.get(resource, "") for resource in self.resources)
            sound = (each if re.fullmatch(r"[1-9][0-9]*[a-z]*", each) else "" for each in amounts)
            node = Node(name, state if is_dead or re.search("offline|maintenance", state) else "", is_dead, *sound)
            host = facts.get(_HOST, "")
            found[name] = node._replace(host=host) if re.fullmatch(r"[\w.-]+", host) else node
        return found

    def unfinished(self, jobs: Sequence[str]) -> dict[str, bool]:
        """A job has ended only if qstat says so. Older Torque stops at the first unknown job, and omits the rest."""
        states: dict[str, str] = {}
        while unanswered := [job for job in jobs if job not in states]:
            done = run("qstat", "-f", *unanswered)
            # Jobs are matched by sequence number, since qsub and qstat may spell the server's name differently.
            told = {unknown or finished: "F" for unknown, finished in _ENDED.findall(complaint(done))}
            for heading, facts in _stanzas(done.stdout.decode(errors="replace")).items():
                if found := re.match(r"Job Id: *(\d+)", heading):
                    told[found[1]] = facts.get("job_state", "")
            if not (answers := {job: told[number] for job in unanswered if (number := job.partition(".")[0]) in told}):
                raise OSError(complaint(done) or f"qstat does not say whether job {unanswered[0]} has ended")
            states |= answers
        return {job: state in ("R", "S", "U") for job, state in states.items() if state not in ("C", "E", "F")}

    def refuse_options(self, options: Sequence[str]) -> None:
        if moved := next(filter(_MOVES_THE_JOB.search, options), None):
            raise ValueError(f"the option {moved} would choose other hosts than those given")


class PbsPro(_Pbs):
    signature = "pbs_version"
    resources = tuple(f"resources_available.{name}" for name in ("ncpus", "ngpus", "mem"))

    def listing(self) -> dict[str, dict[str, str]]:
        """A host whose virtual nodes differ in state shows none. The job needs them all, so it takes all theirs."""
        hosts = super().listing()
        if mixed := [facts for facts in hosts.values() if facts.get("state") == "<various>"]:
            states = defaultdict(set)
            for facts in _stanzas(ask("pbsnodes", "-av")).values():
                states[facts.get(_HOST)].add(facts.get("state", ""))
            for facts in mixed:
                facts["state"] = ",".join(sorted(states[facts.get(_HOST)]))
        return hosts

    def placement(self, nodes: Sequence[Node]) -> list[str]:
        """The scheduler compares `host` whole with a node's resource of that name, which may lack the domain."""
        chunks = (
            f"1{_amounts(host=node.host or node.name, ncpus=node.cpus, ngpus=node.gpus, mem=node.memory)}:mpiprocs=1"
            for node in nodes
        )
        return [f"select={'+'.join(chunks)}", "place=scatter:exclhost"]


class Torque(_Pbs):
    signature = r"(?im)^version: *\d"
    resources = ("np", "gpus")

    def placement(self, nodes: Sequence[Node]) -> list[str]:
        return [f"nodes={'+'.join(node.name + _amounts(ppn=node.cpus, gpus=node.gpus) for node in nodes)}"]


def _amounts(**amounts: str) -> str:
    return "".join(f":{name}={amount}" for name, amount in amounts.items() if amount)


def _stanzas(listing: str) -> dict[str, dict[str, str]]:
    """Each is a heading, and then indented lines of `name = value`. Lines that continue a value start with a tab."""
    found = re.findall(r"^(\S.*)\n((?:[ \t].*\n)*)", listing + "\n", re.MULTILINE)
    return {heading.strip(): dict(re.findall(r"^ +(\S+) = (.*)$", body, re.MULTILINE)) for heading, body in found}
