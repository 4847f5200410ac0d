"""`tilewright submit`, with a real Slurm. PBS's commands are stand-ins that run the real scripts."""

import json
import os
import subprocess

import pytest
import records
from slurm import ALIAS, DEAD_HOST, HOST
from typer.testing import CliRunner

from tilewright.check.results import folders, record
from tilewright.check.schedulers import waiting
from tilewright.cli import app

SUITE = 'workloads = ["product"{}]\ndevices = ["cpu"]\nrepeats = 1\nrun_seconds = 0.01\nsizes.product = [16]\n'
HELD = ("-O", "--hold")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """For the records. It and the working directory have awkward names."""
    (home := tmp_path / "a b'c\"$HOME `d` %j\n#PBS -x").mkdir()
    (home / "my $uite.toml").write_text(SUITE.format(""))
    monkeypatch.chdir(home)
    monkeypatch.setattr(waiting, "GRACE_SECONDS", 0)
    return home / "out %u"


@pytest.fixture
def cluster(slurm, monkeypatch):
    for name, value in slurm.items():
        monkeypatch.setenv(name, value)
    yield
    shell("scancel", "--name=tilewright")


def shell(*command):
    return subprocess.check_output(command, text=True)


def queued():
    return shell("squeue", "-h", "-o%i", "--states=PENDING").split()


def submit(folder, *arguments, status=None):
    done = CliRunner().invoke(app, ["submit", "-o", folder.name, "--json", *arguments], catch_exceptions=False)
    assert status in (None, done.exit_code), done.output
    return done.stderr if done.exit_code == 2 else json.loads(done.stdout) | {"status": done.exit_code}


def leave_record(folder, host, runs=None, **fields):
    folder.mkdir(exist_ok=True)
    made = records.record(records.result(runs=runs) if runs else records.result(), host=host, **fields)
    record.write(made, folders.path_for(folder, made))


def hosts_of(done, **wanted):
    return [host for job in done["jobs"] if wanted.items() <= job.items() for host in job["hosts"]]


def test_a_dead_node_blocks_nothing_and_its_old_record_does_not_speak_for_it(cluster, folder):
    leave_record(folder := folder.with_name("back\\slash"), DEAD_HOST)
    done = submit(folder, "my $uite.toml", "--hosts", f"{DEAD_HOST},{ALIAS}.example.org", "--wait", "--inject-fault")
    assert (done["status"], done["report"]["silent"]) == (1, [DEAD_HOST])
    (host,) = done["report"]["hosts"]
    assert (host["host"], host["verdict"]) == (ALIAS, "failed")
    assert folders.gather([folder / "earlier"]).histories.keys() == {DEAD_HOST}
    assert f"{ALIAS}: FAILED" in next((folder / "jobs").glob("*.log")).read_text()


def test_one_job_across_the_living_hosts_measures_their_link(cluster, folder):
    (folder.parent / "ranks.toml").write_text(SUITE.format(', "latency"'))
    done = submit(folder, "ranks.toml", "--hosts", f"{HOST} {ALIAS} {DEAD_HOST}", "--across", "--timeout", "120")
    assert [job["hosts"] for job in done["jobs"]] == [[HOST, ALIAS], [DEAD_HOST]]
    fleet = folders.gather([folder])
    assert (fleet.silent, done["status"] != 0) == ([DEAD_HOST], True)
    assert [each.complete and each.results[-1].figure > 0 for each in fleet.records] == [True, True]


def test_retry_asks_again_only_where_there_is_neither_a_result_nor_a_job(cluster, folder):
    first = submit(folder, "--quick", "--hosts", f"{HOST},{ALIAS},{DEAD_HOST}", *HELD, status=3)
    assert "will still write" in submit(folder, "--hosts", HOST, status=2)
    shell("scancel", first["jobs"][0]["id"])
    leave_record(folder, HOST, complete=False)
    leave_record(folder, DEAD_HOST)

    again = submit(folder, "--retry", "--timeout", "0.1", status=3)
    assert (hosts_of(again, earlier=False), hosts_of(again, earlier=True)) == ([HOST], [ALIAS])
    assert "--quick" in again["jobs"][0]["script"]
    assert again["jobs"][0]["problem"].startswith("cancelled: still queued")
    assert queued() == [first["jobs"][1]["id"]]


def test_a_busy_host_is_retried_and_a_wrong_result_is_never_cleared(cluster, folder):
    for job in submit(folder, "--hosts", f"{HOST},{ALIAS}", *HELD, status=0)["jobs"]:
        shell("scancel", job["id"])
    leave_record(folder, HOST, load=record.Load(8))
    leave_record(folder, ALIAS, [record.Run("wrong")], complete=False)
    assert hosts_of(submit(folder, "--retry", "--dry-run")) == [HOST]
    submit(folder, "--hosts", f"{HOST},{ALIAS}", *HELD, status=0)
    assert folders.gather([folder]).histories.keys() == {ALIAS}


def test_a_lone_host_of_a_job_across_hosts_is_retried_with_a_partner(cluster, folder):
    shell("scancel", submit(folder, "--hosts", f"{HOST},{ALIAS}", "--across", *HELD, status=0)["jobs"][0]["id"])
    assert "needs a second host" in submit(folder, "--retry", "--hosts", ALIAS, status=3)["jobs"][0]["problem"]
    leave_record(folder, HOST)
    assert [job["hosts"] for job in submit(folder, "--retry", "--dry-run")["jobs"]] == [[ALIAS, HOST]]


def test_waiting_ends_when_a_node_is_drained(cluster, folder, monkeypatch):
    def drain_and_wait(*arguments, wait=waiting.wait):
        shell("scontrol", "update", f"NodeName={ALIAS}", "State=DRAIN", "Reason=test")
        try:
            wait(*arguments)
        finally:
            shell("scontrol", "update", f"NodeName={ALIAS}", "State=UNDRAIN")

    monkeypatch.setattr(waiting, "wait", drain_and_wait)
    done = submit(folder, "--hosts", ALIAS, "--wait", *HELD, status=3)
    assert (done["jobs"][0]["problem"], done["report"]["silent"]) == (f"cancelled: {ALIAS} is drained", [ALIAS])
    assert not queued()


def test_the_schedulers_refusal_is_passed_on(cluster, folder):
    assert "invalid partition" in submit(folder, "--hosts", HOST, "-O", "-p absent", status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--hosts", "absent"], "no node that is plainly absent"),
        (["--hosts", HOST, "--quik"], "--quick"),
        (["--hosts", HOST, "absent.toml"], "absent.toml: No such file"),
        (["--hosts", HOST, "--describe", "my $uite.toml"], "gives no hw_"),
        (["--hosts", HOST, "--duration", "long"], "duration must be"),
        (["--hosts", HOST, "--scheduler", "lsf"], "unknown scheduler"),
        (["--hosts", HOST, "--scheduler", "pbs", "--dry-run", "-O", "-l select=2"], "other hosts"),
        (["--retry"], "nothing to retry"),
        ([], "name the hosts"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cluster, folder, arguments, message):
    assert message in submit(folder, *arguments, status=2)
    assert not folder.exists()


def test_a_dry_run_changes_nothing_and_allows_time_for_a_burn_in(cluster, folder):
    (job,) = submit(folder, "--hosts", HOST, "--duration", "2h", "--dry-run", status=0)["jobs"]
    assert "#SBATCH --time=140\n" in job["script"]
    assert (job["id"], folder.exists(), queued()) == (None, False, [])


def test_a_dry_run_needs_no_controller_though_a_real_one_does(folder, tmp_path, monkeypatch):
    for command in ("sbatch", "sinfo", "squeue"):
        (tmp_path / command).write_text("#!/bin/sh\necho Unable to contact slurm controller >&2; exit 1\n")
        (tmp_path / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    done = submit(folder, "--hosts", "n[1-2]", "--dry-run", status=0)
    assert ["--nodelist=n1\n" in job["script"] for job in done["jobs"]] == [True, False]
    assert "Unable to contact" in submit(folder, "--hosts", "n1", status=2)


NODE = f"{HOST}.lab"
PBS = {
    "pbs": (
        "pbs_version = 23.06.06",
        "     resources_available.host = short\n"
        "     resources_available.ncpus = 2\n     resources_available.mem = 64kb\n     resources_available.ngpus = 0",
        "#PBS -l select=1:host=short:ncpus=2:mem=64kb:mpiprocs=1\n",
    ),
    "torque": ("Version: 6.1.3", "     np = 2\n     gpus = 1", f"#PBS -l nodes={NODE}:ppn=2:gpus=1+n3\n"),
}


@pytest.mark.parametrize(("name", "more"), [("pbs", []), ("torque", ["--across"])])
def test_pbs_scripts_run_in_a_shell(folder, tmp_path, monkeypatch, name, more):
    version, resources, request = PBS[name]
    (tmp_path / "nodes").write_text("localhost\nlocalhost\n")
    nodes = f"{NODE}\n     state = free\n{resources}\n\nn2\n     state = down,offline\n\nn3\n     state = free"
    # The first job runs here at once, and is then forgotten. One for n3 alone stays queued.
    commands = {
        "pbsnodes": f"echo '{nodes}'",
        "qsub": "[ -e n3.sh ] && echo 8.head.lab && exit\ncd /; sh >&2; echo 7.head.lab",
        "qstat": f"[ $1 = --version ] && echo '{version}' && exit\necho 'qstat: Unknown Job Id 7.head' >&2\n"
        "printf 'Job Id: 8.head\\n    job_state = Q\\n'; exit 153",
        "qdel": f"echo $@ >>{tmp_path}/deleted",
    }
    for command, text in commands.items():
        (tmp_path / command).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / command).chmod(0o755)
    (tmp_path / "deleted").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))

    asked = ("my $uite.toml", "--scheduler", name, *more, "--hosts", f"{HOST},n[2-3]")
    done = submit(folder, *asked, "--timeout", "0.1", status=3)
    assert request in done["jobs"][0]["script"]
    assert done["report"]["silent"] == ["n2", "n3"]
    assert [(each.host, each.complete) for each in folders.gather([folder]).records] == [(NODE, True)]
    assert (tmp_path / "deleted").read_text() == ("" if more else "8.head.lab\n")
