import itertools
import os
import time
from multiprocessing import Pipe

import numpy as np
import pytest

from tilewright.bench import trials
from tilewright.check import burn_in, child, children, hosts, plan, session, suites
from tilewright.check.results.record import Run
from tilewright.check.sampling import Order

SIZES = {"product": [64], "heat2d": 40, "heat3d": 20, "scaling": 64, "core": 64, "device_product": [64], "burn_in": 64}
SUITE = suites.parse({"sizes": SIZES | {"bandwidth": 2**20, "transfer": 4096}, "memory": "1M"})
HOST = hosts.Host({min(os.sched_getaffinity(0)): ""}, 2, "generic", 0, {"cpu": True, "opencl:0": False})
RESULTS = {result.name: result for result in plan.make(SUITE, HOST)}


@pytest.fixture
def perform():
    cores, (parent, own) = os.sched_getaffinity(0), Pipe()
    own.send = lambda message: None
    with parent, own:
        yield lambda name, inject_fault=False: child.perform(Order(RESULTS[name], 0.01, inject_fault), own)
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("name", RESULTS)
def test_every_workload_verifies_and_sees_a_corrupted_result(perform, name):
    run = perform(name)
    assert run.status == "verified", run.reason
    assert perform(name, inject_fault=True).status == "wrong"


def test_one_bit_that_flips_in_a_later_call_is_seen(perform, monkeypatch):
    real, calls = trials.matmul, itertools.count()

    def flipping(a, b, c):
        real(a, b, c).view(np.int32)[17, 5] ^= next(calls) > 0

    monkeypatch.setattr(trials, "matmul", flipping)
    assert perform("product/float32/64").reason.startswith("1 of 4096 values differ")


def test_a_call_that_stops_doing_its_work_is_seen(perform, monkeypatch):
    real, calls = trials.matmul, itertools.count()
    monkeypatch.setattr(trials, "matmul", lambda *arrays: next(calls) or real(*arrays))
    assert perform("product/float32/64").status == "wrong"


def test_a_burn_in_sees_a_bit_flip_anywhere_in_its_memory(perform, monkeypatch):
    uploads = itertools.count()

    def flipping(block):
        (copy := block.copy()).view(np.int64)[3, 3] ^= next(uploads) == 20
        return copy

    monkeypatch.setattr(burn_in._Cpu, "upload", staticmethod(flipping))
    assert perform("burn-in").status == "wrong"


def test_a_run_that_is_longer_than_the_timeout_has_not_hung():
    measuring = children.Child(timeout=0.01)
    measuring.start(Order(RESULTS["product/float32/64"], seconds=60))
    time.sleep(0.02)
    news = measuring.news()
    measuring.end()
    assert news is None


@pytest.mark.parametrize(
    ("data", "seconds", "count"), [({}, 20, 8), ({}, 1, 30), ({"quick": True}, 4, 3), ({"repeats": 9}, 99, 9)]
)
def test_rounds_fill_the_time_unless_their_number_is_given(tmp_path, data, seconds, count):
    check = session.Session(session.Request(suites.parse(data), tmp_path), print)
    result = plan.make(SUITE, HOST)[0]
    for _ in check.rounds([result]):
        result.runs.append(Run("verified"))
        check._began -= seconds
    assert len(result.runs) == result.planned_runs == count
