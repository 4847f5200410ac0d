"""`tw.profile` on the CPU."""

import gc
import os
import sys
import threading
import time
import tracemalloc
import xml.etree.ElementTree as xml

import numpy as np
import pytest

import tilewright as tw
from tilewright.measure import profile

A = np.random.default_rng(0).standard_normal((128, 128))
SMALL = A[:3, :3]


@tw.stencil
def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])


@pytest.mark.parametrize(
    ("run", "operation", "shapes", "work"),
    [
        (lambda: tw.matmul(A[:5], A), "matmul", "5x128 @ 128x128 float64", 2 * 5 * 128**2),
        (lambda: tw.matmul([[1.0, 2]], [3, 4]), "matmul", "1x2 @ 2 float64", 4),
        (lambda: tw.gemm(A, A, alpha=2), "gemm", "128x128 @ 128x128 float64", 2 * 128**3),
        (lambda: SMALL @ SMALL, "matmul", "3x3 @ 3x3 float64", 54),
        (lambda: A.reshape(2, 64, 128) @ A, "matmul", "2x64x128 @ 128x128 float64", 2 * 128**3),
        (lambda: np.vecdot(A, A), "vecdot", "128x128 @ 128x128 float64", 2 * 128**2),
        (lambda: np.vecdot(A[:5], A[:5], axis=0), "vecdot", "5x128 @ 5x128 float64", 0),
        (lambda: np.dot(A, A), "dot", "128x128 @ 128x128 float64", 2 * 128**3),
        (lambda: np.tensordot(A, A, 1), "tensordot", "128x128, 128x128 float64", 2 * 128**3),
        (lambda: heat(np.zeros_like(A), A), "heat", "128x128 float64", 128**2),
        (lambda: heat(old=A, new=np.empty_like(A)), "heat", "128x128 float64", 128**2),
        (lambda: heat.iterate(A, steps=7), "heat.iterate", "128x128 float64, 7 steps", 7 * 128**2),
    ],
)
def test_each_kind_of_call_is_one_row_at_the_users_line(run, operation, shapes, work):
    with tw.accelerate():
        with tw.profile() as p:
            results = [run() for _ in range(6)]  # enough for a stencil to be replayed
        np.testing.assert_array_equal(*(getattr(x, "grid", x) for x in (results[-1], run())))
    (site,) = p.sites
    assert (site.file, site.line, site.operation) == (__file__, run.__code__.co_firstlineno, operation)
    assert (site.calls, site.shapes, site.work) == (6, {shapes: 6}, 6 * work)
    assert 0 < site.least <= site.mean <= site.greatest < site.total == pytest.approx(p.seconds)
    assert 0 < site.parts["kernel"] <= sum(site.parts.values()) <= site.total <= p.elapsed
    assert sum(site.launches.values()) == 6


def test_one_line_keeps_its_shapes_and_dtypes_apart():
    cases = [(2, 3, "d"), (3, 2, "d"), (2, 3, "f")]
    operands = [(np.ones((m, k), dtype), np.ones(k, dtype)) for m, k, dtype in cases]
    with tw.profile() as p:
        for number in np.random.default_rng(0).permutation([0] * 10 + [1] * 20 + [2] * 30):
            tw.matmul(*operands[number])
    assert p.sites[0].shapes == {"2x3 @ 3 float64": 10, "3x2 @ 2 float64": 20, "2x3 @ 3 float32": 30}


def test_repeats_are_told_apart_by_steps_keywords_and_lists():
    with tw.profile() as p:
        for n in [1, 2, 2, 2, 1, 3] * 3:
            heat.iterate(A, steps=n)
            heat(new=np.zeros((3, n + 2)), old=A[:3, : n + 2])
            tw.matmul([1.0] * n, [1.0] * n)
    assert [list(site.shapes.values()) for site in p.sites] == [[6, 9, 3]] * 3


def test_many_lines_are_all_counted_and_no_reference_is_lost():
    a, out, lines = SMALL.copy(), SMALL.copy(), 500
    code = compile("for _ in range(3): tw.matmul(a, a, out)\n" * lines, "<many>", "exec")
    names = {"tw": tw, "a": a, "out": out}
    before = [sys.getrefcount(x) for x in (a, out, code)]
    with tw.profile() as p:
        for _ in range(2):
            exec(code, names)
    assert {site.line: site.calls for site in p.sites} == dict.fromkeys(range(1, lines + 1), 6)
    assert [sys.getrefcount(x) for x in (a, out, code)] == before


def test_only_the_first_call_compiles_and_the_rate_leaves_that_out():
    @tw.stencil
    def shift(new, old):
        new[0, 0] = old[0, 1] + 0.123

    new = np.empty_like(A)
    with tw.profile() as p:
        shift(new, A)
        shift(new, A)
    first, second = sorted(p.sites, key=lambda site: site.line)
    assert first.parts["compile"] > 10 * first.parts["kernel"]
    assert second.parts["compile"] < first.parts["compile"]  # only the code that replays, if it is new
    assert first.rate == pytest.approx(A.size / (first.parts["kernel"] + first.other))


def test_a_warning_names_the_users_line():
    @tw.stencil
    def grow(new, old):
        new[0, 0] = old[0, 0] * 1e300
        return new[0, 0]

    huge = np.full((3, 3), 1e300)
    with tw.accelerate(), tw.profile(), pytest.warns(RuntimeWarning) as heard:
        _ = huge @ huge, np.matmul(huge, huge, out=huge.copy()), grow.iterate(huge, steps=2)
    assert [each.filename for each in heard] == [__file__] * 3


def test_products_inside_numpy_belong_to_the_line_that_called_it():
    with tw.accelerate(), tw.profile() as p:
        for _ in range(3):
            np.linalg.matrix_power(SMALL, 2)
            np.linalg.matrix_power(SMALL, 2)
    assert [(site.file, site.calls) for site in p.sites] == [(__file__, 3)] * 2


def test_time_outside_every_phase_is_not_given_to_one():
    heat.iterate(A, steps=1)
    with tw.profile() as p:
        heat.iterate(A, steps=1, progress=lambda *_: time.sleep(0.05))
    assert p.sites[0].other >= 0.05


@pytest.mark.parametrize("shape", [(400, 400), (60, 50_000)])
def test_the_launch_is_the_one_that_ran(shape):
    a, b = np.ones(shape), np.ones(shape[::-1])
    with tw.profile() as p:
        for threads in (1, 2):
            with tw.config(threads=threads):
                tw.matmul(a, b)
    assert [text.partition(" on ")[2] for text in p.sites[0].launches] == ["1 thread", "2 threads"]


def test_calls_that_numpy_keeps_or_that_are_refused_are_not_listed():
    with tw.accelerate():
        SMALL @ SMALL
        with tw.profile() as p:
            np.dot(SMALL, SMALL)
            SMALL.astype(object) @ SMALL.astype(object)
            for refused in (tw.matmul, tw.gemm, np.matmul, heat):
                with pytest.raises(ValueError, match=r"mismatch|cannot be multiplied|shape"):
                    refused(A.copy(), SMALL)
    assert (p.sites, p.seconds) == ([], 0)
    assert str(p).endswith(": 0.0%")


def test_an_interrupted_call_has_its_time_but_no_rate_and_later_calls_are_seen():
    def interrupt(*_):
        raise KeyboardInterrupt

    with tw.profile() as p:
        with pytest.raises(KeyboardInterrupt):
            heat.iterate(A, steps=9, progress=interrupt)
        tw.matmul(A, A)
    assert {site.operation: site.rate is None for site in p.sites} == {"heat.iterate": True, "matmul": False}


def test_nested_profiles_each_have_the_calls_of_their_own_block():
    def multiply(times):
        for _ in range(times):
            tw.matmul(SMALL, SMALL)

    with tw.profile() as outer:
        multiply(3)
        with tw.profile() as inner:
            multiply(5)
            assert inner.sites[0].calls == 5
            with pytest.raises(RuntimeError, match="already running"), inner:
                pass
        multiply(7)
    multiply(100)
    with inner:
        multiply(1)
    assert (outer.sites[0].calls, inner.sites[0].calls) == (15, 6)


def test_threads_lose_no_call_and_their_common_time_counts_once():
    together = threading.Barrier(4)

    def work():
        heat.iterate(A, steps=1, progress=lambda *_: (together.wait(), time.sleep(0.05)))
        for _ in range(2000):
            SMALL @ SMALL

    threads = [threading.Thread(target=work) for _ in range(4)]
    with tw.accelerate():
        heat.iterate(SMALL @ SMALL, steps=1)
        with tw.profile() as p:
            for method in ("start", "join"):
                for thread in threads:
                    getattr(thread, method)()
            time.sleep(0.1)
    assert {site.operation: site.calls for site in p.sites} == {"heat.iterate": 4, "matmul": 8000}
    assert 0.05 < p.seconds < p.elapsed - 0.1


def test_a_child_that_is_forked_during_a_profile_goes_on():
    with tw.profile() as p:
        tw.matmul(SMALL, SMALL)
        if not (child := os.fork()):
            tw.matmul(SMALL, SMALL)
            os._exit(len(p.sites))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_memory_is_bounded_when_shapes_and_code_keep_changing(monkeypatch):
    monkeypatch.setattr(profile, "MOST_SITES", 20)
    monkeypatch.setattr(profile, "MOST_TALLIES", 20)

    def churn(numbers):
        for n in numbers:
            tw.matmul(np.ones((1,) * (n % 30) + (2, 1)), np.ones((1,) * (n // 30 % 30) + (1, 1)))
            exec(compile("tw.matmul(SMALL, SMALL)", f"<cell {n}>", "exec"))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    churn(range(2, 3))
    tracemalloc.start()
    try:
        with tw.profile() as p:
            early, late = churn(range(2, 502)), churn(range(502, 3002))
    finally:
        tracemalloc.stop()
    assert late - early < 300_000  # To keep each call would take megabytes.
    assert sum(site.calls for site in p.sites) == 6000
    assert len(p.sites) == 21
    assert max(len(site.shapes) for site in p.sites) == profile.MOST_KINDS + 1


def test_the_table_fits_80_columns_and_a_file_name_stays_text_in_a_notebook():
    name = "/a/very/long/" * 9 + "<img src=x>&\n.py"
    with tw.profile() as p:
        exec(compile("for n in range(1, 20): tw.matmul(A[:n], A)", name, "exec"))
    heading, *details, share = str(p).split("\n")
    assert heading.split() == ["site", "calls", "total", "least", "mean", "greatest", "rate"]
    assert "<img src=x>&\\n.py:1" in details[0]
    assert "other shapes (x13)" in "".join(details)
    assert share.startswith("tilewright took")
    assert max(map(len, str(p).split("\n"))) <= 80
    assert xml.fromstring(p._repr_html_()).find("tbody/tr/td").text == name.replace("\n", "\\n") + ":1"
