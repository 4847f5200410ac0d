"""Made-up hosts with records of a real check's shape and size, for reports."""

import random

from records import record

from tilewright.check.results import folders
from tilewright.check.results.record import Reading, Result, Run, encode

MACHINE = {
    "host": {"name": "node", "os": "Rocky Linux 9.4", "kernel": "5.14.0-427"},
    "cpu": {"model": "AMD EPYC 9554", "sockets": 2, "cores": 128, "governor": "performance"},
    "memory": {"total_bytes": 768 << 30, "transparent_huge_pages": "always"},
    "cuda": [{"device": "cuda:0", "name": "NVIDIA H100", "driver": "570.86"}],
}


def host(name, speed=1.0, cores=128, runs=7, samples=8, noise=0.015, **fields):
    """About 30 results, and one for each core. The same name gives the same figures."""
    chance = random.Random(name)

    def made(name, unit, figure, phases=(), **fields):
        figure *= speed * chance.gauss(1, noise)
        result = Result(name, name.removeprefix("cuda:0/").partition("/")[0], unit, 100, runs, **fields)
        for _ in range(runs):
            seconds = [100 / figure * (1 + noise * chance.random()) for _ in range(samples)]
            split = {phase: [share * each for each in seconds] for phase, share in phases}
            result.runs.append(Run("verified", samples=seconds, phases=split, other_cores=0.01))
        return result

    results = [made("bandwidth", "GB/s", 700), made("cuda:0/transfer/in", "GB/s", 52, device="cuda:0")]
    for dtype, peak in (("float32", 12000), ("float64", 6000)):
        parameters = {"dtype": dtype, "arithmetic": "classical", "operations": 100e9}
        results.append(made(f"peak/{dtype}", "GFLOP/s", peak, parameters={"dtype": dtype}))
        for size in (512, 1024, 4096, 8192):
            figure, fields_ = peak * 0.9 * size / (size + 500), {"intensity": size / 8, "reference": peak / 10}
            results.append(made(f"product/{dtype}/{size}", "GFLOP/s", figure, parameters=parameters, **fields_))
        for stencil, intensity in (("heat2d", 0.8), ("wave3d", 2.5)):
            fields_ = {"parameters": parameters | {"operations": 900e9}, "intensity": intensity * peak / 12000}
            results.append(made(f"stencil/{dtype}/{stencil}", "Gpoint/s", fields_["intensity"] * 60, **fields_))
        phases = (("copy_in", 0.3), ("kernel", 0.55), ("copy_out", 0.15))
        fields_ = {"device": "cuda:0", "parameters": parameters, "intensity": 1000}
        results.append(made(f"cuda:0/product/{dtype}/8192", "GFLOP/s", 4 * peak, phases, **fields_))
    for threads in (1, 2, 4, 8, 16, 32, 64, 128):
        results.append(made(f"scaling/{threads}", "GFLOP/s", 100 * threads / (1 + threads / 500), threads=threads))
    results += [made(f"core/{core}", "GFLOP/s", 100, core=core) for core in range(cores)]
    results.append(burn := made("burn-in", "GFLOP/s", 9800))
    for second in range(300):
        sag = 1 - (1 - speed) * min(second / 100, 1)
        rate, heat = 9800 * sag * chance.gauss(1, noise), 75 / sag - 30 * 0.98**second
        burn.runs[0].readings.append(Reading(second, rate, 3100 * sag, heat))
    return record(*results, **{"host": name, "machine": MACHINE, "cores": cores, "suite": {"runs": runs}} | fields)


def store(folder, *records):
    folder.mkdir(exist_ok=True)
    for each in records:
        folders.path_for(folder, each).write_bytes(encode(each))
    return folder
