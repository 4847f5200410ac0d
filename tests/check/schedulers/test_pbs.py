"""What PBS's commands print, in the forms that the source of OpenPBS and of Torque gives."""

import os

import pytest

from tilewright.check.schedulers.base import ask
from tilewright.check.schedulers.pbs import PbsPro, Torque


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def make(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return make


def listing(states):
    stanza = "{}\n     state = {}\n     resources_available.host = {}\n\n"
    return "".join(stanza.format(name, state, name.partition("[")[0]) for name, state in states.items())


def test_a_host_takes_no_job_if_any_of_its_virtual_nodes_takes_none(command):
    hosts = {"a": "<various>", "b": "<various>", "c": "maintenance", "d": "sleep", "e": "state-unknown,down"}
    parts = {"a": "free", "a[0]": "job-busy", "b": "free", "b[0]": "free", "b[1]": "offline"}
    command("pbsnodes", f"[ $1 = -av ] && echo '{listing(parts)}' || echo '{listing(hosts)}'")
    troubles = {name: (node.trouble, node.is_dead) for name, node in PbsPro().nodes().items() if node.trouble}
    assert troubles == {"b": ("free,offline", False), "c": ("maintenance", False), "e": ("state-unknown,down", True)}


@pytest.mark.parametrize(
    ("scheduler", "complaint"),
    [
        (PbsPro(), "qstat: 9.head Job has finished, use -x or -H to obtain historical job information"),
        (Torque(), "qstat: Unknown Job Id Error 9.head"),
    ],
)
def test_jobs_are_told_apart_by_state_whatever_the_user_hides(command, monkeypatch, scheduler, complaint):
    monkeypatch.setenv("PBS_QSTAT_EXECONLY", "1")  # which hides a job in a routing queue
    jobs = "".join(f"Job Id: {number}.head\n    job_state = {state}\n\n" for number, state in enumerate("QHRUEC"))
    command("qstat", f"[ $PBS_QSTAT_EXECONLY ] || echo '{jobs}'; echo '{complaint}' >&2; exit 153")
    found = scheduler.unfinished([f"{number}.head.lab" for number in (*range(6), 9)])
    assert found == {"0.head.lab": False, "1.head.lab": False, "2.head.lab": True, "3.head.lab": True}


def test_a_job_that_qstat_leaves_out_is_asked_for_again(command):
    """Older Torque stops at the first job that it does not know."""
    forgotten = "case $2 in [12].*) echo qstat: Unknown Job Id $2 >&2; exit 153; esac"
    command("qstat", f"{forgotten}\nprintf 'Job Id: %s\\n    job_state = R\\n' $2")
    assert Torque().unfinished(["1.head", "2.head", "3.head", "4.head"]) == {"3.head": True, "4.head": True}


@pytest.mark.parametrize("script", ["exit 0", "echo qstat: Unknown Job Id 11.head >&2; exit 153"])
def test_a_job_of_which_qstat_says_nothing_has_not_ended(command, script):
    command("qstat", script)
    with pytest.raises(OSError, match="qstat"):
        PbsPro().unfinished(["1.head"])


def test_a_server_that_is_away_has_not_ended_the_jobs(command):
    command("qstat", "echo 'qstat: cannot connect to server head (errno=111)' >&2; exit 1")
    with pytest.raises(OSError, match="cannot connect"):
        Torque().unfinished(["1.head"])


def test_the_users_directive_prefix_does_not_reach_qsub(command, monkeypatch):
    monkeypatch.setenv("PBS_DPREFIX", "#MINE")
    command("qsub", 'echo "${PBS_DPREFIX-#PBS}"')
    assert ask("qsub") == "#PBS\n"


@pytest.mark.parametrize("option", ["-lnodes=2", "walltime=9, Select=2", "-C", "-C#X"])
def test_an_option_that_would_move_the_job_is_refused(option):
    PbsPro().refuse_options(["-q", "gpu", "-c", "n", "-l", "walltime=9,place=excl"])
    with pytest.raises(ValueError, match="other hosts"):
        PbsPro().refuse_options([option])
