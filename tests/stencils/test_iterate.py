"""`iterate` is many single steps, and knows when to stop."""

import itertools
import random
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw


@tw.stencil(mode=("wrap", "interior"))
def relax(new, old, weight):
    new[0, 0] = weight * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])
    return tw.max(abs(new[0, 0] - old[0, 0])), new[0, 0]


@tw.stencil(mode="nearest")
def wave(new, now, before, c):
    source = tw.where((tw.index(0) == 70) & (tw.index(1) == 9), np.sin(0.3 * tw.step()), 0)
    new[0, 0] = 2 * now[0, 0] - before[0, 0] + c[0, 0] * (now[-1, 0] + now[1, 0] - 2 * now[0, 0]) + source


def grid(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_grid_and_residual_have_the_bits_of_single_steps(threads):
    start = grid(1100, 2100)
    new, old = start.copy(), start.copy()
    for _ in range(70):
        residual = relax(new, old, 0.25)
        new, old = old, new
    with tw.config(threads=threads):
        result = relax.iterate(start, weight=0.25, steps=70)
    assert_array_equal(result.grid, old)
    assert (result.steps, result.residual, result.converged, result.diverged) == (70, residual, False, False)


def test_a_two_level_scheme_with_a_source_goes_on_from_its_grids():
    c = grid(200, 300)
    now, before = np.zeros_like(c), np.zeros_like(c)
    first = wave.iterate(now, before, c=c, steps=1)
    second = wave.iterate(*first.grids, c=c, steps=9, first_step=first.steps)
    second = wave.iterate(*second.grids, c=c, steps=20, first_step=second.steps)
    assert second.steps == 30
    assert not any(np.shares_memory(ours, given) for ours in first.grids for given in (now, before))
    for step in range(30):
        wave(before, now, before, c, step=step)
        now, before = before, now
    assert now.any()
    assert_array_equal(second.grids, (now, before))


@pytest.mark.parametrize("shape", [(4, 5), (0, 5)])
def test_no_steps_give_a_copy(shape):
    start = grid(*shape)
    result = relax.iterate(start, weight=0.25, steps=0)
    assert_array_equal(result.grid, start)
    assert (result.steps, result.residual, np.shares_memory(result.grid, start)) == (0, None, False)


def test_it_stops_at_the_first_check_within_tol():
    result = relax.iterate(grid(21, 20), weight=0.25, steps=10**9, tol=1e-5, check_every=7)
    assert result.converged
    assert result.steps % 7 == 0
    assert result.residual[0] <= 1e-5 < relax.iterate(grid(21, 20), weight=0.25, steps=result.steps - 7).residual[0]
    assert not relax.iterate(grid(21, 20), weight=0.25, steps=10, tol=1e-5).converged


def test_divergence_is_reported():
    with pytest.warns(RuntimeWarning, match="diverged") as caught:
        result = relax.iterate(grid(20, 20), weight=2, steps=10**9, tol=1e-5)
    assert (result.diverged, result.converged, result.steps, caught[0].filename) == (True, False, 50, __file__)
    assert wave.iterate(grid(20, 20), grid(20, 20), c=grid(20, 20) + 9, steps=99).diverged


@pytest.mark.parametrize("has_residual", [False, True])
def test_any_field_may_diverge(has_residual):
    @tw.stencil
    def react(new_u, new_v, u, v):
        new_u[0], new_v[0] = u[0], v[0] * -1e30
        return new_u[0] if has_residual else None

    assert [react.iterate(grid(9), grid(9), steps=steps).diverged for steps in (1, 3)] == [False, True]


def adding(source):
    return tw.stencil(lambda new, old: new.__setitem__(0, old[0] + source()))


def test_a_value_that_changes_by_itself_is_refused_and_a_steady_one_is_not():
    generator, hidden = np.random.default_rng(0), types.SimpleNamespace(generator=np.random.default_rng(0), value=2)
    counter = itertools.count()
    for source in (
        lambda: np.random.normal(),
        lambda: random.random() < 1e-9,
        lambda: hidden.generator.integers(2),
        lambda: next(counter),
    ):
        with pytest.raises(ValueError, match="call the stencil in a loop"):
            adding(source).iterate(grid(9), steps=2)
    with pytest.raises(ValueError, match="call the stencil in a loop"):
        tw.stencil(lambda new, old: new.__setitem__(0, old[0] + (generator.random() < 1e-9))).iterate(grid(9), steps=2)
    assert adding(lambda: hidden.value).iterate(np.zeros(3), steps=2).grid.tolist() == [4] * 3


def test_a_grid_with_no_interior_has_no_residual():
    with pytest.raises(ValueError, match=r"updates no point.*axis 1 has length 2.*at least 3"):
        relax.iterate(grid(9, 2), weight=0.25, steps=5)
    with pytest.raises(ValueError, match="updates no point"):
        tw.stencil(lambda new, old: new.__setitem__(0, old[1]) or old[0] ** 2).iterate(grid(1), steps=5, tol=1)


def test_progress_is_shown_only_on_request_and_changes_nothing(capsys):
    heard, options = [], {"weight": 0.25, "steps": 5000, "tol": 1e-5}
    quiet = relax.iterate(grid(21, 20), **options)
    assert capsys.readouterr() == ("", "")
    told = relax.iterate(grid(21, 20), **options, progress=lambda *news: heard.append(news))
    assert_array_equal(told.grid, quiet.grid)
    assert len(heard) > 1
    assert heard[-1] == (quiet.steps, quiet.residual)
    relax.iterate(grid(21, 20), **options, progress=True)
    assert f"relax: step {quiet.steps}" in capsys.readouterr().err


@pytest.mark.parametrize("side", [16, 1000])
def test_ctrl_c_stops_it(python, side):
    script = f"""
        import signal
        @tw.stencil
        def creep(new, old):
            new[0, 0] = old[-1, 0] + 1
        u = np.zeros(({side}, {side}))
        creep.iterate(u, steps=9)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            creep.iterate(u, steps=10**15)
        except KeyboardInterrupt:
            print(u.max(), creep.iterate(u, steps=9).grid.max())
    """
    assert python(script) == "0.0 9.0"


def test_no_ctrl_c_is_lost_in_a_loop_of_short_runs(python):
    """Python drops an exception that is raised in a finaliser, and grids and settings both have one."""
    script = """
        import signal, sys
        @tw.stencil
        def creep(new, old):
            new[0, 0] = old[-1, 0] + 1
        def run():
            with tw.config(threads=1):
                creep.iterate(u, steps=1)
        u, lost = np.zeros((130, 130)), []
        run()
        sys.unraisablehook = lambda dropped: lost.append(dropped.exc_type)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in np.random.default_rng(0).uniform(1e-4, 5e-4, 3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while not lost:
                    run()
                break
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(lost)
    """
    assert python(script) == "[]"


def test_it_needs_one_grid_more_than_it_returns(python):
    script = """
        def peak():
            return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        @tw.stencil
        def creep(new, old):
            new[0, 0] = old[-1, 0] + 1
        creep.iterate(np.ones((2000, 500)), steps=9)
        u = np.ones((4000, 2000))
        before = peak()
        for _ in range(3):
            creep.iterate(u, steps=99)
        print((peak() - before) / u.nbytes)
    """
    assert 1 < float(python(script)) < 2.2


def test_memory_is_not_reused_while_any_view_of_a_result_lives():
    corner = relax.iterate(grid(300, 300), weight=0.25, steps=3).grid[5:, 5:].T
    expected = corner.copy()
    for steps in range(2, 6):
        relax.iterate(grid(300, 300), weight=0.1, steps=steps)
    assert_array_equal(corner, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda u: relax.iterate(u, 0.25, steps=1), "by keyword"),
        (lambda u: relax.iterate(u, steps=1), "by keyword"),
        (lambda u: relax.iterate(u, weight=1, typo=1, steps=1), "typo"),
        (lambda u: relax.iterate(u, weight=1, steps=-1), "steps must be"),
        (lambda u: relax.iterate(u, weight=1, steps=1e3), "whole number"),
        (lambda u: relax.iterate(u, weight=1, steps=1, check_every=0), "check_every"),
        (lambda u: wave.iterate(u, u, c=u, steps=1, tol=1), "return a residual"),
        (lambda u: wave.iterate(u, u.astype(float), c=u, steps=1), "one dtype"),
        (lambda u: wave.iterate(u, u[1:], c=u, steps=1), "one shape"),
    ],
)
def test_a_bad_request_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(grid(4, 5))


def test_a_stencil_that_has_run_can_go_to_worker_processes(python, tmp_path):
    (tmp_path / "program.py").write_text("""
import joblib, multiprocessing, numpy as np, tilewright as tw
@tw.stencil(mode="constant", cval=7)
def shift(new, old):
    new[0] = old[1]
def work(stencil):
    return stencil.iterate(np.arange(2.0), steps=1).grid.tolist()
if __name__ == "__main__":
    for _ in range(3):
        shift(np.ones(2), np.ones(2))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(work, [shift]), *joblib.Parallel(2)([joblib.delayed(work)(shift)]))
""")
    script = f"import subprocess, sys; subprocess.check_call([sys.executable, {str(tmp_path / 'program.py')!r}])"
    assert python(script) == "[1.0, 7.0] [1.0, 7.0]"
