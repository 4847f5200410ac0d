"""Profiles on many ranks."""

import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from jobs import run_command

import tilewright as tw
from tilewright import distributed
from tilewright.distributed import transfers

RUN = [str(Path(sys.executable).with_name("tilewright")), "run", "--profile", "-c"]
PREAMBLE = "import numpy as np\nfrom tilewright import distributed\nx = distributed.scatter(np.ones(9))\n"


def test_a_distributed_call_is_one_row_with_its_kernels_and_its_traffic(jobs):
    def on_each_rank():
        @tw.stencil
        def heat(new, old):
            new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])

        a, before = np.ones((64, 64)), transfers.traffic.sent
        with tw.profile() as p, mock.patch.object(transfers, "receive", wraps=transfers.receive) as receive:
            x = distributed.scatter(a)
            y = x @ x
            heat(y, x)
            heat.iterate(x, steps=3)
            distributed.matmul(a, a)
            y.gather()
        received = sum(call.args[1].nbytes for call in receive.call_args_list)
        return sorted(p.sites, key=lambda site: site.line), transfers.traffic.sent + received - before

    for rank, (sites, moved) in enumerate(jobs("mpi", 2).run(on_each_rank)):
        names = [site.operation for site in sites]
        assert names == ["scatter", "matmul", "heat", "heat.iterate", "distributed.matmul", "gather"]
        assert all(site.calls == 1 and site.parts["communication"] > 0 for site in sites)
        assert all(sum(site.parts.values()) <= site.total for site in sites)
        assert [site.parts["kernel"] > 0 for site in sites] == [False, True, True, True, rank == 0, False]
        assert sum(site.bytes["communication"] for site in sites) == moved
        assert sites[1].work == 2 * 64**3


def test_long_tables_come_out_whole_and_in_the_order_of_the_ranks(transport):
    job = run_command(transport, 3, [*RUN, PREAMBLE + "x.gather()\n" * 100])
    assert (job.returncode, job.stdout) == (0, "")
    outline = re.findall(r"^(rank \d|<string>|tilewright took)", job.stderr, re.MULTILINE)
    assert outline == [line for n in range(3) for line in (f"rank {n}", *["<string>"] * 101, "tilewright took")]


def test_a_rank_that_fails_writes_its_table_before_it_ends_the_job():
    job = run_command("mpi", 2, [*RUN, PREAMBLE + "1 / (distributed.rank - 1)\nx.gather()"])
    assert job.returncode == 1
    assert re.search(r"ZeroDivisionError.*rank 1 of 2.*scatter 9 float64.*tilewright took", job.stderr, re.DOTALL)
