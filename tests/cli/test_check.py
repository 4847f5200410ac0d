"""`tilewright check` as users run it. Other tests may share the machine, so a busy node is no surprise here."""

import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import jobs
import msgspec
import psutil
import pytest
from records import result
from typer.testing import CliRunner

from tilewright.check import load, session, suites
from tilewright.check.results import folders, record, verdict
from tilewright.cli import app

TILEWRIGHT = str(Path(sys.executable).with_name("tilewright"))
SIZES = """
[sizes]
product = [64]
device_product = [64]
core = 64
burn_in = 64
link = 65536
distributed = 64
"""


def arguments(folder, text, *options):
    (folder / "suite.toml").write_text(f"run_seconds = 0.01\n{text}\n{SIZES}")
    return ["check", str(folder / "suite.toml"), "-o", str(folder / "out"), "--device", "cpu", *options]


def hurried(patch=""):
    """The command, without its wait for other processes and for drivers. A neighbour cannot make a core look slow."""
    script = f"""if True:
        import socket, time, psutil, tilewright_launcher
        from tilewright.machine import launch
        from tilewright.check import children, job, load
        from tilewright.check.results import anomalies
        from tilewright.info import probes
        load.WATCH_SECONDS, anomalies.FAULTY, job._GRACE_SECONDS, probes.run = 0, 0, 0.25, lambda name: []
        {patch}
        tilewright_launcher.main()"""
    return [sys.executable, "-c", script]


@contextlib.contextmanager
def checking(folder, text, *options, program=None, **popen):
    command = [*(program or hurried()), *arguments(folder, text, *options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=jobs.environment(A_SECRET="hunter2"), text=True, **pipes, **popen) as process:
        try:
            yield process
        finally:
            jobs.kill(process)


def records(folder):
    fleet = folders.gather([folder / "out"])
    assert not fleet.unreadable
    return fleet.records


def faults(found):
    return [(each.result, each.text) for each in verdict.findings(found) if not re.search("busy|runs at", each.text)]


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def next_child(process, seen=()):
    def look():
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(process.pid).children()
            return next((x for x in children if x not in seen and "check.child" in " ".join(x.cmdline())), None)

    return until(look)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_healthy_node_leaves_a_whole_record(tmp_path):
    (tmp_path / "site.cfg").write_text("hw_vendor = Acme\n")
    options = ["--device", "opencl:0", "--duration", "0.3s", "--memory", "1M", "--describe", tmp_path / "site.cfg"]
    with checking(
        tmp_path, "workloads = ['product', 'core']\nrepeats = 1", *options, "--json", program=[TILEWRIGHT]
    ) as process:
        printed = process.communicate()[0]
    [found] = records(tmp_path)
    assert msgspec.json.decode(printed, type=record.Record) == found
    assert (faults(found), process.returncode) == ([], verdict.verdict(found).value)
    results = {result.name: result for result in found.results}
    assert {result.core for result in found.results} == {None, *os.sched_getaffinity(0)}
    assert set(results["opencl:0/product/float32/64"].runs[0].phases) == {"copy_in", "kernel", "copy_out"}
    assert all(results[name].runs[0].readings[-1].seconds >= 0.3 for name in ("burn-in", "opencl:0/burn-in"))
    assert found.site.fields == {"hw_vendor": "Acme"}
    assert min(found.usage.wall_seconds, found.usage.cpu_seconds) > 0.3
    assert suites.parse(found.suite).burn_seconds == 0.3
    assert "hunter2" not in printed


def test_a_fault_a_missing_device_and_a_floor_each_show(tmp_path):
    text = "workloads = ['product']\nrepeats = 1\nfloors = {'product/float64/64' = 1e6}"
    with checking(tmp_path, text, "--inject-fault", "--device", "opencl:99") as process:
        printed = process.communicate()[0]
    assert (process.returncode, printed.split()[-1]) == (1, "FAILED")
    assert "product/float32/64: wrong result: the product's error" in printed
    assert "worse than the floor" in printed
    assert "opencl:99/product/float32/64: failed: DeviceError: device opencl:99 is missing" in printed


def test_a_crash_and_a_hang_each_cost_one_result(tmp_path):
    no_core = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0))}
    # The timeout passes at once for a child that is stopped, and for no other, however slow the machine is.
    timeout = "property(lambda c: 0 if psutil.Process(c._process.pid).status() == 'stopped' else 60, lambda *_: None)"
    program = hurried(f"children.Child._timeout = {timeout}")
    with checking(tmp_path, "workloads = ['product', 'core']\nrepeats = 1", program=program, **no_core) as process:
        (first := next_child(process)).send_signal(signal.SIGSEGV)
        (second := next_child(process, [first])).suspend()
        assert process.wait() == 1
    [found] = records(tmp_path)
    assert faults(found) == [
        ("product/float32/64", "failed: crashed: Segmentation fault"),
        ("product/float64/64", "failed: hung: no answer in 0 s"),
    ]
    assert has_ended(second)


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM"), (9, "")])
def test_a_stopped_burn_in_keeps_its_readings_and_leaves_no_child(tmp_path, number, cause):
    hearing = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with checking(tmp_path, "workloads = ['core']", "--duration", "20s", "--memory", "1M", **hearing) as process:
        until(lambda: (tmp_path / "out").exists() and any(each.results[-1].runs for each in records(tmp_path)))
        child = next_child(process)
        for each in [child, process] if cause else [process]:  # as a scheduler does
            each.send_signal(number)
        assert process.wait() == (3 if cause else -9)
    [found] = records(tmp_path)
    assert (found.complete, found.stopped_by) == (False, cause)
    assert all(result.figure for result in found.results)
    until(lambda: has_ended(child))


def test_a_full_disk_leaves_the_last_record(tmp_path):
    with checking(tmp_path, "workloads = ['core']") as process:
        assert process.stderr.readline().startswith("round 1")
        [path] = (tmp_path / "out").glob("*.json")
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 600,) * 2)
        assert "could not be saved" in process.communicate()[0]
    assert (process.returncode, record.read(path).complete) == (3, False)
    assert list((tmp_path / "out").iterdir()) == [path]


@pytest.mark.parametrize("given", [["repeets = 1"], ["", "--known-as", "no-launcher[1-2]"]])
def test_bad_input_is_one_line_and_no_record(tmp_path, given):
    done = CliRunner().invoke(app, arguments(tmp_path, *given))
    assert (done.exit_code, done.output.count("\n")) == (2, 1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("later_peak", "runs", "status"), [(110, 2, 0), (50, 4, 3)])
def test_a_peak_that_a_product_has_passed_is_measured_again(tmp_path, monkeypatch, later_peak, runs, status):
    peak, product = result("peak", []), result("product", [], parameters={"arithmetic": "classical"})

    def run_family(self, family):
        for each in family:
            self.add(each, *result(figures=[100 if each is product else later_peak if each.runs else 55]).runs)

    monkeypatch.setattr(session.Session, "_run_family", run_family)
    check = session.Session(session.Request(suites.parse({"repeats": 1}), tmp_path), print)
    check.record.results = [peak, product]
    check.measure()
    check.finish()
    assert (len(peak.runs), peak.planned_runs, verdict.verdict(check.record).value) == (runs, runs, status)


def test_another_process_at_work_is_seen_and_named():
    with subprocess.Popen(["sha256sum", "/dev/zero"]) as other:
        seen = load.watch()
        other.kill()
    assert seen.other_cores > 0.33
    assert "sha256sum" in seen.processes


def launch(folder, transport, count, text, *options, patch=""):
    """Ranks 0 and 1 take themselves for one host, and the others for another."""
    program = hurried(f"socket.gethostname = lambda: 'ab'[launch.rank() > 1]; {patch}")
    return jobs.run_command(transport, count, [*program, *arguments(folder, text, *options)])


def test_under_a_launcher_each_host_has_a_record_and_the_worst_sets_the_status(tmp_path):
    text = "workloads = ['core', 'link', 'distributed']\nrepeats = 1"
    done = launch(tmp_path, "mpi", 3, text, "--inject-fault")
    a, b = records(tmp_path)
    assert (done.returncode, a.job_hosts, b.job_hosts) == (1, ["a", "b"], ["a", "b"])
    assert ([name.partition("/")[0] for name, _ in faults(a)], faults(b)) == (["core"], [])
    assert [result.peer for each in (a, b) for result in each.results if result.kind == "link"] == ["b", "a"]
    assert set(b.results[-1].runs[0].phases) == {"compute", "waiting"}


@pytest.mark.parametrize("count", [1, 2])
def test_a_launcher_that_hides_the_size_gives_one_record_of_every_core_despite_openmp(tmp_path, count):
    program = hurried("import ctypes; ctypes.CDLL('libgomp.so.1')")
    command = [*program, *arguments(tmp_path, "workloads = ['core']\nrepeats = 1")]
    jobs.run_command("mpi", count, ["-pmi-port", *command], OMP_PROC_BIND="true")
    [found] = records(tmp_path)
    assert (faults(found), {result.core for result in found.results}) == ([], os.sched_getaffinity(0))


def test_under_oshrun_a_corrupted_echo_fails_and_the_leader_has_all_the_cores(tmp_path):
    apart = "socket.gethostname = lambda: 'ab'[launch.rank()]"
    done = launch(tmp_path, "shmem", 2, "workloads = ['latency', 'link']\nrepeats = 1", "--inject-fault", patch=apart)
    found, _ = records(tmp_path)
    cause = "wrong result: the data came back changed (--inject-fault)"
    assert not found.miscalculated
    assert (done.returncode, faults(found)) == (1, [("latency", cause)])
    assert found.cores > 1 or len(os.sched_getaffinity(0)) == 1  # though oshrun binds each rank to one


def test_a_hang_between_ranks_ends_the_job_with_its_record(tmp_path):
    patch = "from tilewright.check import on_ranks; on_ranks._echo = lambda *_: time.sleep(600)"
    done = launch(tmp_path, "mpi", 2, "workloads = ['link']\ntimeout = 1.5", patch=patch)
    [found] = records(tmp_path)
    assert done.returncode
    assert ("link", "failed: hung: no answer in 1.5 s") in faults(found)
    assert not found.complete
