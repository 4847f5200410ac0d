"""Whole jobs: how they start, and how they end when a rank does not play its part."""

import os
import subprocess
import sys

import numpy as np
import pytest
from jobs import SECONDS, environment, run_command, run_script

from tilewright import distributed
from tilewright.machine import launch


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("os.kill(os.getpid(), 9)", ""),
        ("sys.exit()", "rank 1 at the end of the program"),
        ("distributed.group.Group.send = lambda *arguments: 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_rank_that_drops_out_ends_the_job_with_a_failure(transport, mishap, message):
    script = f"""
        import os, sys
        array = distributed.zeros(9)
        if distributed.rank == 1:
            {mishap}
        array.gather()
    """
    done = run_script(transport, 2, script)
    assert done.returncode != 0
    assert message in done.stderr


@pytest.mark.parametrize(
    ("mishap", "other", "status", "message"),
    [
        ("sys.exit(3)", "array.gather()", 3, "rank 1 at the end of the program"),
        ("sys.exit(3)", "MPI.COMM_WORLD.recv()", 3, "rank 1 exited with status 3"),
        ("raise SystemExit(3)", "MPI.COMM_WORLD.Barrier()", 3, "rank 1 exited with status 3"),
        ("exit(3)", "MPI.COMM_WORLD.Barrier()", 3, "rank 1 exited with status 3"),
        ("sys.excepthook = print; 1 / 0", "MPI.COMM_WORLD.recv()", 1, "rank 1 exited with status 1"),
        ("MPI.Finalize()", "array.gather()", 1, "rank 1 at the end of the program"),
        ("[Thread(target=array.gather).start() for _ in 'ab']", "MPI.COMM_WORLD.recv()", 1, "two threads of rank 1"),
    ],
)
def test_a_failure_ends_the_job_wherever_the_others_wait(mishap, other, status, message):
    script = f"""
        import sys
        from threading import Thread
        from mpi4py import MPI
        distributed.lifetime.GRACE_SECONDS = 0.1 if {"MPI" in other} else 60
        array = distributed.zeros(9)
        if distributed.rank == 1:
            {mishap}
        else:
            {other}
    """
    done = run_script("mpi", 2, script)
    assert done.returncode == status
    assert message in done.stderr


@pytest.mark.parametrize(
    ("runner", "ending"),
    [(["-m", "mpi4py"], "raise SystemExit(3)"), ([], "leave(3)"), ([], "with finalising(): raise SystemExit(3)")],
)
def test_an_exit_ends_the_job_however_it_reaches_python(runner, ending):
    script = f"""if True:
        from contextlib import closing
        from sys import exit as leave
        from types import SimpleNamespace
        from mpi4py import MPI
        from tilewright import distributed
        distributed.lifetime.GRACE_SECONDS = 0.1
        finalising = lambda: closing(SimpleNamespace(close=MPI.Finalize))
        if distributed.rank == 1:
            {ending}
        MPI.COMM_WORLD.recv()
    """
    done = run_command("mpi", 2, [sys.executable, *runner, "-c", script])
    assert done.returncode == 3
    assert "rank 1 exited with status 3" in done.stderr


def test_a_rank_that_exits_with_0_waits_for_a_peer_that_works_on():
    script = """
        import time
        distributed.lifetime.GRACE_SECONDS = 0
        try:
            raise SystemExit(3)
        except SystemExit as caught:
            caught.code -= 3
            if distributed.rank == 1:
                raise
        time.sleep(0.5)
        print("finished")
    """
    done = run_script("mpi", 2, script)
    assert (done.returncode, done.stdout) == (0, "finished\n")


def test_a_caught_exit_is_no_failure_and_a_program_may_finalise_its_library(transport):
    finalise = {
        "mpi": "from mpi4py import MPI; MPI.Finalize()",
        "shmem": "from shmem4py import shmem; shmem.finalize()",
    }
    script = f"""
        import contextlib, sys, time
        distributed.lifetime.GRACE_SECONDS = 0
        with contextlib.suppress(SystemExit):
            sys.exit(3)
        time.sleep(0.1 * distributed.rank)
        {finalise[transport]}
    """
    assert run_script(transport, 2, script).returncode == 0


@pytest.mark.parametrize(
    ("mishap", "message"),
    [("os._exit(1)", "rank 0 has waited 1 s"), ("os.environ['TILEWRIGHT_TRANSPORT'] = '?'", "rank 1 could not join")],
)
def test_a_rank_that_never_joins_ends_the_job(mishap, message):
    script = f"import os\nif os.environ['PMI_RANK'] == '1': {mishap}\nimport tilewright.distributed"
    done = run_command(
        "mpi", 2, [sys.executable, "-c", script], TILEWRIGHT_JOIN_SECONDS="1" if "waited" in message else ""
    )
    assert done.returncode != 0
    assert message in done.stderr


def test_a_launcher_of_another_library_is_an_error_not_two_jobs():
    done = run_script("shmem", 2, "", TILEWRIGHT_TRANSPORT="mpi")
    assert done.returncode != 0


@pytest.mark.parametrize("count", [1, 2])
def test_ranks_join_when_the_launcher_does_not_say_how_many_there_are(count):
    script = f"""if True:
        import subprocess, sys
        from tilewright import distributed
        from tilewright.machine import launch
        assert (distributed.size, launch.ranks() or 1, launch.rank()) == ({count}, {count}, distributed.rank)
        child = [sys.executable, "-c", "from tilewright import distributed; assert distributed.size == 1"]
        assert distributed.rank or subprocess.call(child) == 0
    """
    done = run_command("mpi", count, ["-pmi-port", sys.executable, "-c", script])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("rank", "on_host"), [("0", "2"), ("1", "1")])
def test_under_pals_a_library_that_sees_one_rank_is_an_error(rank, on_host):
    variables = environment(PALS_RANKID=rank, PALS_LOCAL_SIZE=on_host, TILEWRIGHT_TRANSPORT="mpi")
    command = [sys.executable, "-c", "import tilewright.distributed"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=SECONDS)
    assert done.returncode != 0
    assert "at least 2 ranks were launched" in done.stderr


@pytest.mark.parametrize(
    ("variables", "rank", "hidden"),
    [
        ({"SLURM_PROCID": "0"}, 0, False),  # a batch script
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, 0, False),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "PMI_ID": "3"}, 3, True),
        ({"SLURM_PROCID": "0", "PMIX_RANK": "3"}, 3, True),
        ({"OMPI_MCA_ess": "singleton", "PMIX_RANK": "0"}, 0, False),
    ],
)
def test_the_innermost_launcher_counts(monkeypatch, variables, rank, hidden):
    monkeypatch.setattr(os, "environ", variables)
    assert (launch.ranks(), launch.rank(), launch.size_is_hidden()) == (0, rank, hidden)


def test_openshmem_over_tcp_moves_blocks_of_many_pieces():
    script = "x = np.arange(3e6); y = distributed.scatter(x).gather(); assert distributed.rank or (x == y).all()"
    assert run_script("shmem", 2, script, UCX_TLS="tcp,self", UCX_NET_DEVICES="lo").returncode == 0


def test_a_missing_library_names_the_extra():
    script = "import sys; sys.modules['mpi4py'] = None; import tilewright.distributed"
    assert "tilewright[mpi]" in run_command("mpi", 2, [sys.executable, "-c", script], TILEWRIGHT_TRANSPORT="mpi").stderr


def test_with_no_launcher_there_is_one_rank_and_no_library(python):
    script = """
        import sys
        from tilewright import distributed
        print(distributed.size, distributed.scatter([1, 2]).gather(), {"mpi4py", "shmem4py"} & sys.modules.keys())
    """
    assert python(script) == "1 [1 2] set()"


def test_a_process_that_is_alone_leaves_no_mark_on_a_job_that_it_launches():
    before = dict(os.environ)
    launch.claim()
    assert os.environ == before


def test_a_ranks_child_process_is_no_rank(jobs, transport):
    def ask_a_child():
        command = [sys.executable, "-c", "from tilewright import distributed; print(distributed.size)"]
        return subprocess.check_output(command, text=True)

    assert jobs(transport, 2).run(ask_a_child) == ["1\n", "1\n"]


def test_a_users_communicator_is_a_world_of_its_own(jobs):
    def in_halves():
        from mpi4py import MPI

        half = MPI.COMM_WORLD.Split(distributed.rank % 2)
        own = half.irecv(source=MPI.ANY_SOURCE)
        gathered = distributed.scatter(np.full(5, distributed.rank), comm=half).gather()
        half.send("mine", 1 - half.rank)
        assert own.wait() == "mine"
        with pytest.raises(TypeError, match="intracommunicator"):
            distributed.zeros(3, comm=MPI.COMM_NULL)
        half.Free()
        return None if gathered is None else gathered.tolist()

    assert jobs("mpi", 4).run(in_halves) == [[0] * 5, [1] * 5, None, None]


def test_communicators_may_come_and_go_without_end(jobs):
    def churn():
        from mpi4py import MPI

        for _ in range(2100):  # MPICH has room for 2048 at once
            comm = MPI.COMM_WORLD.Dup()
            array = distributed.zeros(2, comm=comm)
            comm.Free()
        with pytest.raises(RuntimeError, match="communicator has been freed"):
            array.gather()

    jobs("mpi", 2).run(churn)


def test_a_block_of_over_two_gibibytes_arrives(jobs, transport):
    def move():
        group, marks = distributed.world, [0, 2**31 - 1, 2**31 + 4]
        block = np.zeros(2**31 + 5, np.uint8)
        if group.rank == 0:
            block[marks] = 7
        distributed.transfers.wait([group.receive(block, 0) if group.rank else group.send(block, 1)])
        return block[marks].tolist(), np.count_nonzero(block)

    assert jobs(transport, 2).run(move) == [([7, 7, 7], 3)] * 2


def test_srun_starts_a_job_or_says_which_option_is_missing(slurm):
    def srun(*options):
        script = "from tilewright import distributed; print(distributed.zeros(3).gather())"
        command = ["srun", "-n2", *options, sys.executable, "-c", script]
        return subprocess.run(command, env=environment(**slurm), capture_output=True, text=True, timeout=SECONDS)

    assert sorted(srun("--mpi=pmi2").stdout.splitlines()) == ["None", "[0. 0. 0.]"]
    done = srun("--mpi=none")
    assert done.returncode != 0
    assert "give srun the --mpi option" in done.stderr
