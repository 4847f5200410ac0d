"""Made-up records of checks."""

from datetime import UTC, datetime

from tilewright.check.results.record import Load, Reading, Record, Result, Run


def result(name="product", figures=(100, 100, 100), unit="GFLOP/s", **fields):
    runs = [Run("verified", samples=[figure / 1e6 if unit == "us" else 1 / figure] * 3) for figure in figures]
    defaults = {"kind": name.partition("/")[0], "work": 1, "planned_runs": len(runs), "runs": runs}
    return Result(name=name, unit=unit, **defaults | fields)


def burn_in(rates, seconds=60, **fields):
    readings = [Reading(seconds * (n + 1) / len(rates), float(rate)) for n, rate in enumerate(rates)]
    run = Run("verified", samples=[1 / reading.figure for reading in readings], readings=readings)
    return result("burn-in", runs=[run], planned_runs=1, parameters={"seconds": seconds}, **fields)


def record(*results, **fields):
    defaults = {
        "host": "node1",
        "started": datetime(2027, 1, 1, tzinfo=UTC),
        "complete": True,
        "command": ["tilewright", "check"],
        "suite": {},
        "cores": 8,
        "machine": {},
        "load": Load(0),
    }
    return Record(results=list(results), **defaults | fields)
