"""Why an event cannot be counted, and what to do about it."""

import errno
import re
from pathlib import Path

from tilewright.machine import hardware
from tilewright.machine.cgroups import read
from tilewright.measure.counters import kernel
from tilewright.measure.counters.events import IN_KERNEL, SOFTWARE, Code

NEVER_SCHEDULED = (
    "it never got a counter: ask for fewer events, count a longer block, "
    "or free a counter with `sysctl kernel.nmi_watchdog=0`"
)
STUCK = "its counter stayed at 0 while code ran: a hypervisor may be hiding it, so use a host that passes it through"
BACKWARDS = "its counter ran backwards: a hypervisor may have reset it, so count again, or use a bare-metal host"
RESTLESS = "threads kept starting while the counters were set up: enter the block before the code that starts them"


def paranoia(root: Path) -> int | None:
    level = read(root / "proc/sys/kernel/perf_event_paranoid")
    return int(level) if level else None


def refused(error: OSError, code: Code, root: Path) -> str:
    """Interpret an error from `perf_event_open`."""
    level, allowed = paranoia(root), 1 if code in IN_KERNEL else 2
    filtered = re.search(r"^Seccomp:\s*2", read(root / "proc/self/status"), re.MULTILINE)
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return (
            "each event needs open files for each thread, and they ran out: raise `ulimit -Hn`, or count fewer events"
        )
    if error.errno in (errno.EPERM, errno.ENOSYS) and filtered:
        return (
            "a seccomp filter blocks perf_event_open: start the container with `--cap-add PERFMON`, or allow the call"
        )
    if error.errno == errno.ENOSYS:
        return "this system has no perf_event_open: use Linux with CONFIG_PERF_EVENTS, on x86-64 or AArch64"
    if error.errno in (errno.EACCES, errno.EPERM):
        if level is not None and level > allowed:
            return f"perf_event_paranoid is {level}: have root run `sysctl kernel.perf_event_paranoid={allowed}`"
        return "a security policy, such as SELinux's, forbids it: ask the administrator to allow perf_event_open"
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL) and code.type != SOFTWARE:
        return lacking("the kernel has no such event for this CPU", root)
    return f"perf_event_open failed ({error.strerror}): see whether `perf stat` works here"


def lacking(what: str, root: Path) -> str:
    """For a hardware event. That there are no counters at all matters more than `what` is wrong with this one."""
    if kernel.units(root):
        return f"{what}: choose one that `tilewright info` lists"
    if hardware.cpus(root)["virtual"]:
        return "this virtual machine has no hardware counters: turn on its virtual PMU, or use a bare-metal host"
    return "the kernel found no hardware counters: use a newer one, or in a virtual machine turn on the virtual PMU"


def hybrid(performance_cpus: str) -> str:
    return f"only the performance cores of this hybrid CPU count it: run under `taskset -c {performance_cpus}`"
