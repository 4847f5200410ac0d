import json
import sys
from pathlib import Path

import pytest
from jobs import run_command
from typer.testing import CliRunner

from tilewright import distributed
from tilewright.cli import app
from tilewright.distributed.products import local


def bench(*arguments):
    result = CliRunner().invoke(app, ["bench", *arguments], catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def test_the_command_prints_one_table_with_a_row_for_each_rank():
    job = run_command("mpi", 2, [str(Path(sys.executable).with_name("tilewright")), "bench", "60", "50", "40"])
    assert job.returncode == 0, job.stderr
    assert [job.stdout.count(word) for word in ("2 ranks over MPI", "compute", "waiting", "yes")] == [1, 1, 1, 2]
    assert [line.split()[-5] for line in job.stdout.splitlines() if line.strip().endswith("s")] == ["0", "1"] * 2


def test_json_comes_from_rank_0_alone_and_accounts_for_every_rank(jobs, transport):
    (status, printed, _), other = jobs(transport, 2).run(bench, "700", "700", "700", "--json", "--threads", "1")
    assert (status, other) == (0, (0, "", ""))
    results = json.loads(printed)["results"]
    assert [(result["operands"], result["verified"]) for result in results] == [("root", True), ("resident", True)]
    assert len(results[1]["ranks"]) == 2
    for rank in results[1]["ranks"]:
        assert 0 < rank["compute_seconds"] < results[1]["seconds"]
        assert 0 < rank["waiting_seconds"] < results[1]["seconds"]


def test_a_wrong_block_on_one_rank_fails_on_all(jobs):
    def spoilt():
        with pytest.MonkeyPatch.context() as patch:
            if distributed.rank == 1:
                patch.setattr(local, "multiply", lambda *_: None)
            return bench("700", "700", "700")

    outcomes = jobs("mpi", 2).run(spoilt)
    assert [status for status, _, _ in outcomes] == [1, 1]
    assert "WRONG" in outcomes[0][1]


@pytest.mark.parametrize(
    "arguments", [["1", "2"], ["--dtype", "int8"], ["--threads", "1,2"], ["--stencil", "all"], ["999999"] * 3]
)
def test_bad_input_is_explained_once_and_every_rank_exits_2(jobs, arguments):
    outcomes = jobs("mpi", 2).run(bench, *arguments)
    assert [(status, complaint.count("tilewright: ")) for status, _, complaint in outcomes] == [(2, 1), (2, 0)]
