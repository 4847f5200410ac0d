"""The targets for products on two ranks of one thread each. It starts its own jobs.

    python benchmarks/distributed_products.py [from_the_root] [resident] [memory]

SIDE and ROUNDS in the environment change the sizes and the samples, and TRANSPORT=shmem the launcher.
"""

import json
import os
import statistics
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright.measure.timing import time_in_turns, time_rounds, timed, wait_for_quiet

sys.path.insert(0, str(Path(__file__).with_name("cpu")))
import harness

ROUNDS = int(os.environ.get("ROUNDS", 5))
SHMEM = os.environ.get("TRANSPORT") == "shmem"


def side(default):
    return int(os.environ.get("SIDE", default))


def on_two_ranks(function, *arguments):
    """What the function returns on rank 0."""
    launcher = ["oshrun", "--bind-to", "none"] if SHMEM else [Path(sys.executable).with_name("mpiexec")]
    command = [*launcher, "-n", "2", sys.executable, __file__, "--rank", function.__name__, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def plain_mpi4py(a, b, n):
    from mpi4py import MPI

    world, rows = MPI.COMM_WORLD, np.empty((n // 2, n), "f4")
    b, c = (np.empty((n, n), "f4"), None) if world.rank else (b, np.empty((n, n), "f4"))
    world.Scatter(a, rows)
    world.Bcast(b)
    world.Gather(rows @ b, c)
    return c


def time_from_the_root(n):
    import threadpoolctl

    from tilewright import distributed

    a, b = harness.normal("f4", n, n, n) if distributed.rank == 0 else (None, None)
    rivals = {
        "ranks": (1, lambda: distributed.matmul(a, b)),
        "threads": (2, lambda: None if distributed.rank else tw.matmul(a, b)),
    } | ({} if SHMEM else {"mpi4py": (1, lambda: plain_mpi4py(a, b, n))})

    def sample(threads, run, verify=False):
        with threadpoolctl.threadpool_limits(1), tw.config(threads=threads):
            wait_for_quiet()
            distributed.world.share(None)
            seconds, c = timed(run)
        assert not verify or c is None or tw.verify(a, b, c)
        distributed.world.share(None)  # in which a rank with nothing to do sleeps
        return seconds

    for rival in rivals.values():
        sample(*rival, verify=True)  # It also warms up.
    timings = time_rounds(lambda: {name: sample(*rival) for name, rival in rivals.items()}, ROUNDS)
    return {name: timing.median for name, timing in timings.items()}


def from_the_root():
    n = side(8192)
    seconds = on_two_ranks(time_from_the_root, n)
    print(f"{n}^3 float32:", ", ".join(f"{name} {time:.3f} s" for name, time in seconds.items()))
    harness.target("from the root, beside our own two threads", seconds["threads"] / seconds["ranks"], 0.9)
    if not SHMEM:
        harness.target("from the root, beside plain mpi4py", seconds["mpi4py"] / seconds["ranks"], 1.3)


def spread(n):
    from tilewright import distributed

    def normal(i, _):
        return harness.random.standard_normal(i.shape, "f4")

    return [distributed.fromfunction(normal, (n, n)) for _ in "ab"]


def time_resident(n):
    a, b = spread(n)

    def one_round():
        a.group.share(None)
        return {"product": timed(lambda: a @ b)[0]}

    with tw.config(threads=1):
        c = a @ b  # It warms up, and is verified.
        samples = time_rounds(one_round, ROUNDS)["product"].samples
    whole = [x.gather() for x in (a, b, c)]
    assert a.group.rank or tw.verify(*whole)
    return samples


def resident():
    """Dask's operands and result stay on its workers, as ours do, and it has the best of three chunk sizes.

    We run before and after its cluster, which is never quite idle.
    """
    import dask.array
    import dask.distributed

    n = side(4096)
    (a, b), results, ours = harness.normal("f4", n, n, n), {}, on_two_ranks(time_resident, n)
    with dask.distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as client:

        def with_dask(chunks):
            x, y = (
                dask.array.from_delayed(client.scatter(z, hash=False), z.shape, z.dtype).rechunk(chunks) for z in (a, b)
            )
            x, y = client.persist([x, y])
            dask.distributed.wait([x, y])
            client.rebalance()

            def run():
                # A new name, or the scheduler would find the last result and compute nothing.
                results[chunks] = client.persist(x.map_blocks(np.asarray, name=f"a-{uuid.uuid4().hex}") @ y)
                dask.distributed.wait(results[chunks])

            return run

        rivals = {chunks: with_dask(chunks) for chunks in (n // 4, n // 2, (n // 2, n))}
        timings = time_in_turns(rivals, ROUNDS)
        assert all(tw.verify(a, b, c.compute()) for c in results.values())
    ours += on_two_ranks(time_resident, n)
    print(f"{n}^3 float32: ranks {statistics.median(ours):.3f} s; Dask, by chunks:", end=" ")
    print(", ".join(f"{chunks} {timing.median:.3f} s" for chunks, timing in timings.items()))
    best = min(timing.median for timing in timings.values())
    harness.target("resident, beside Dask", best / statistics.median(ours), 1.7)


def peak_memory(n):
    """Growth of the resident set, which unlike tracemalloc sees the kernels' and the transport's buffers too."""

    def status(name):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(name))

    with tw.config(threads=1):
        a, b = spread(512)
        a @ b  # compiles
        before, (a, b) = status("VmRSS"), spread(n)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        c = a @ b
    return max(a.group.share((status("VmHWM") - before) / sum(x.local.nbytes for x in (a, b, c))))


def memory():
    harness.target("memory a rank, beside its share", on_two_ranks(peak_memory, side(4096)), 1.5, at_most=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        from tilewright.distributed import rank

        result = globals()[sys.argv[2]](*map(int, sys.argv[3:]))
        if rank == 0:
            print(json.dumps(result))
    else:
        harness.main(from_the_root, resident, memory)
