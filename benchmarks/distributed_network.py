"""Do transfers overlap arithmetic on a slow network? Two ranks in network namespaces, joined by rate-limited TCP.

    python benchmarks/distributed_network.py [GBITS ...]     as root; needs iproute2

It measures each product whole, with its arithmetic left out, and with no transfer in the background. Then it fits the
cost model to those times, and prints the predictions of docs/distributed-performance.md.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

import tilewright as tw
from tilewright import distributed
from tilewright.distributed import layout, transfers
from tilewright.distributed.products import local, schedule, shares
from tilewright.distributed.products.space import Operand, Space, volume
from tilewright.measure.timing import timed

SIDE, ROUNDS = 4096, 5
NAMESPACES = [f"tilewright-{os.getpid()}-{rank}" for rank in range(2)]
PAYLOAD = 8948 / 9014  # of a jumbo frame


def run(command):
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def network(gbits):
    """Two namespaces that reach nothing but each other."""
    with ExitStack() as cleanup:
        for name in NAMESPACES:
            run(f"ip netns add {name}")
            cleanup.callback(run, f"ip netns delete {name}")
        run("ip -n {} link add wire type veth peer name wire netns {}".format(*NAMESPACES))
        for rank, name in enumerate(NAMESPACES):
            run(f"ip -n {name} address add 192.0.2.{rank + 1}/24 dev wire")
            run(f"ip -n {name} link set wire up mtu 9000")
            run(f"ip -n {name} link set lo up")
            run(f"tc -n {name} qdisc add dev wire root tbf rate {gbits}gbit burst 512kb latency 50ms")
        while not all("state UP" in run(f"ip -n {name} link show wire") for name in NAMESPACES):
            time.sleep(0.1)
        yield


def measure(gbits):
    variables = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "wire"}
    variables |= {"TILEWRIGHT_LINK_GBITS": str(gbits), "TILEWRIGHT_THREADS": "1"}
    ranks = [["-n", "1", "ip", "netns", "exec", name, sys.executable, __file__, "--rank"] for name in NAMESPACES]
    command = [Path(sys.executable).with_name("mpiexec"), *ranks[0], ":", *ranks[1]]
    with network(gbits):
        job = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True, timeout=300)
        carried = json.loads(run(f"tc -n {NAMESPACES[0]} -s -j qdisc show dev wire"))[0]["bytes"]
    found = json.loads(job.stdout)
    assert carried >= found.pop("sent"), "some data did not go over the limited link"
    return found


def skip(*_):
    pass


def on_a_rank():
    a, b = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), "f4")
    x, y = map(distributed.scatter, (a, b))
    products = {"from the root": lambda: distributed.matmul(a, b), "resident": lambda: x @ y}
    ways = {
        "whole": nullcontext,
        "transfers": lambda: mock.patch.object(local, "multiply", skip),
        "foreground": lambda: mock.patch.object(transfers, "in_background", skip),
    }
    found = {}
    for name, product in products.items():
        c = product()
        c = c.gather() if name == "resident" else c
        assert distributed.rank or tw.verify(a, b, c)
        samples = {way: [] for way in (*ways, "arithmetic")}
        for _ in range(ROUNDS):
            for way, block in ways.items():
                with block():
                    distributed.world.share(None)
                    computed = local.clock.computed
                    samples[way].append(timed(product)[0])
                if way == "foreground":
                    samples["arithmetic"].append(max(distributed.world.share(local.clock.computed - computed)))
        found[name] = {way: statistics.median(seconds) for way, seconds in samples.items()}
    if distributed.rank == 0:
        print(json.dumps(found | {"sent": transfers.traffic.sent}))


def cube(n):
    return Space.of(*[Operand((n, n), np.dtype("f4"))] * 2)


def summa_seconds(n, ranks, costs):
    """A step lasts as long as its arithmetic and copying, or as the next step's transfers if they take longer."""
    space = cube(n)
    plan, work, fetched = schedule.plan(space, ranks), [], []
    for step in range(len(plan.panels)):
        box = plan.box(0, step)
        needs = ((face.shadow(box), layout.layout_of(face.shape, ranks).region(0)) for face in (space.a, space.b))
        fetched.append(4 * sum(volume(needed) - volume(layout.overlap(needed, held)) for needed, held in needs))
        work.append(2 * volume(box) / costs.worker_rate * costs.slowing(len(box[-1])))
    steps = zip([0, *work], [*fetched, 0], strict=True)
    waits = 2 * math.log2(ranks) * costs.latency
    return waits + sum(max(own + size / costs.copy, size / costs.link + costs.latency) for own, size in steps)


def rooted_seconds(n, ranks, costs):
    return shares.plan(cube(n), ranks, costs).seconds


MODELS = {"from the root": rooted_seconds, "resident": summa_seconds}


def main(rates):
    found = {gbits: measure(gbits) for gbits in rates}
    fastest = found[max(rates)]["resident"]
    slowing = shares.Costs(0, 0, 0).slowing(len(schedule.plan(cube(SIDE), 2).panels[0]))
    rate = slowing * statistics.median(SIDE**3 / times["resident"]["arithmetic"] for times in found.values())
    # On the fastest link, all that a product takes beyond its arithmetic is put down to sending half of B.
    copy = 2 * SIDE**2 / (fastest["whole"] - fastest["arithmetic"])
    print(f"{SIDE}^3 float32; a core computes {rate / 1e9:.0f} GFLOP/s and sends {copy / 1e9:.2f} GB/s over TCP")
    print("| Operands | Gbit/s | Arithmetic | Transfers | Their sum | No background | Measured | Model |")
    for name, model in MODELS.items():
        for gbits, times in found.items():
            work, moving, foreground, whole = map(times[name].get, ("arithmetic", "transfers", "foreground", "whole"))
            predicted = model(SIDE, 2, shares.Costs(rate, rate, gbits * PAYLOAD * 1e9 / 8, copy=copy))
            figures = (work, moving, work + moving, foreground, whole, predicted)
            print(f"| {name} | {gbits:g} |", " | ".join(f"{seconds * 1e3:.0f}" for seconds in figures), "|")

    nodes, cores = (4, 16, 64, 256, 1024), 16
    print(f"\nPredicted efficiency, {cores} such cores a node\n| Operands | n | Gbit/s", *nodes, sep=" | ", end=" |\n")
    for name, n in (("resident", 32_768), ("resident", 131_072), ("from the root", 32_768)):
        for gbits in (10, 100):
            costs = shares.Costs(cores * rate, cores * rate, gbits * PAYLOAD * 1e9 / 8, copy=cores * copy)
            ideals = (2 * n**3 / (count * cores * rate) / MODELS[name](n, count, costs) for count in nodes)
            print(f"| {name} | {n} | {gbits} |", " | ".join(f"{share:.0%}" for share in ideals), "|")


if __name__ == "__main__":
    if sys.argv[1:] == ["--rank"]:
        on_a_rank()
    else:
        main([float(text) for text in sys.argv[1:]] or [2, 4, 8])
