"""`tw.linalg` takes, gives and refuses what `numpy.linalg` does."""

import numpy as np
import pytest
from layouts import LAYOUTS
from solver_cases import FUNCTIONS, SIDES, assert_close, normal, operands, outputs

import tilewright as tw
from tilewright.backends.cpu.linalg.calls import LANE_SIDE

LARGE = LANE_SIDE + 5


def assert_as_numpy(function, *arguments, **keywords):
    before = [np.copy(x) for x in arguments]
    ours, theirs = (getattr(module, function)(*arguments, **keywords) for module in (tw.linalg, np.linalg))
    assert_close(ours, theirs)
    for x, copy in zip(arguments, before, strict=True):
        np.testing.assert_array_equal(x, copy)


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_method_agrees_with_numpy(function, dtype):
    for side in SIDES[dtype]:
        assert_as_numpy(function, *operands(function, dtype, 11, side, side))
    assert_as_numpy(function, *operands(function, dtype, 7, 7))


def test_on_every_instruction_set(isa):
    for function in ("inv", "slogdet", "qr"):
        assert_as_numpy(function, *operands(function, "d", 19, 6, 6))


@pytest.mark.parametrize("side", [3, 6, LARGE])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_any_layout(function, side):
    given = operands(function, "d", 2, 3, side, side)
    for layout in (*LAYOUTS.values(), lambda x: np.broadcast_to(x[0, 0], x.shape), lambda x: x.mT.copy().mT):
        assert_as_numpy(function, *map(layout, given))


@pytest.mark.parametrize("side", [3, LARGE])
def test_solve_broadcasts(side):
    a = operands("inv", "d", 2, 1, side, side)[0]
    for shape in ((side,), (side, 1), (side, 40), (5, side, 2), (4, 1, 1, side, 7), (side, 0), (0, side, 1)):
        assert_as_numpy("solve", a, normal("d", *shape))


@pytest.mark.parametrize(("mode", "dtype"), [("reduced", "d"), ("complete", "D"), ("r", "d"), ("raw", "d")])
def test_every_mode_of_qr(mode, dtype):
    for shape in ((3, 3), (9, 5, 2), (2, 7), (1, 1), (16, 1), (2, 40, 19), (19, 40), (40, 1), (1, 40), (70, 70)):
        assert_as_numpy("qr", normal(dtype, *shape), mode=mode)
    for shape in ((0, 0), (3, 0), (0, 3), (LARGE, 0), (0, LARGE), (0, 4, 2)):
        assert_as_numpy("qr", normal(dtype, *shape), mode=mode)


def test_the_deprecated_modes_of_qr_warn():
    a = normal("d", 5, 3)
    with pytest.warns(DeprecationWarning, match="deprecated"):
        full, economic = tw.linalg.qr(a, "full"), tw.linalg.qr(a, "e")
    assert_close(full, np.linalg.qr(a))
    assert_close(economic, np.linalg.qr(a, "raw")[0].T)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize(("dtype", "side"), [("d", 3), ("D", 9), ("D", LARGE), ("d", 75)])
def test_cholesky_ignores_the_other_triangle(dtype, side, upper):
    (a,) = operands("cholesky", dtype, side, side)
    below = np.tri(side, k=-1, dtype=bool)
    a[below if upper else below.T] = np.nan
    assert_as_numpy("cholesky", a, upper=upper)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_empty_shapes_other_dtypes_and_other_kinds_of_array(function):
    for shape in ((0, 0), (2, 0, 0), (0, 3, 3), (0, LARGE, LARGE), (1, 1)):
        assert_as_numpy(function, *operands(function, "d", *shape))
    whole = np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
    with pytest.warns(PendingDeprecationWarning):
        matrix = np.matrix(whole)
    for a in (whole, whole.astype("u1"), np.eye(3, dtype=bool), whole.tolist(), matrix, np.ma.array(whole)):
        assert_as_numpy(function, *[a] * (1 + (function == "solve")))


def test_solve_promotes_as_numpy_does():
    for first, second in ("fd", "fb", "fF", "Fd"):
        assert_as_numpy("solve", np.eye(5, dtype=first), np.ones(5, second))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_bad_arguments_raise_what_they_do_in_numpy(function):
    bad = [np.ones(3), 1.0, np.eye(2, dtype="e"), np.eye(2, dtype="g")]
    bad += [np.ones((2, 3)), np.eye(2, dtype=object)] * (function != "qr")
    calls = [[a] * (1 + (function == "solve")) for a in bad]
    calls += {"solve": [(np.eye(2), np.ones(3)), (np.eye(2), 1.0)], "qr": [(np.eye(2), "thin")]}.get(function, [])
    for arguments in calls:
        with pytest.raises((TypeError, ValueError)) as theirs:
            getattr(np.linalg, function)(*arguments)
        with pytest.raises(theirs.type):
            getattr(tw.linalg, function)(*arguments)
    with tw.config(device="cuda"), pytest.raises(ValueError, match="CPU only"):
        getattr(tw.linalg, function)(*operands(function, "d", 3, 3))


@pytest.mark.parametrize("side", [3, 6, LARGE])
def test_one_singular_matrix_in_a_stack(side):
    (a,) = operands("cholesky", "d", 4, 9, side, side)
    a[1, 4, 1] = a[1, 4, :, 1] = 0
    for stack in (a, a[1, 4], a[1:, 2::2]):  # NumPy cuts the last into several calls.
        for function, arguments in (("solve", [np.ones(side)]), ("inv", []), ("cholesky", [])):
            with pytest.raises(np.linalg.LinAlgError, match=r"Singular|not positive definite"):
                getattr(tw.linalg, function)(stack, *arguments)
    assert_as_numpy("det", a)
    assert (tw.linalg.det(a)[1, 4], *(x[1, 4] for x in tw.linalg.slogdet(a))) == (0, 0, -np.inf)


@pytest.mark.parametrize("side", [3, 6, LARGE])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_result_depends_on_neither_its_neighbours_nor_the_threads(function, side):
    run, given = getattr(tw.linalg, function), operands(function, "d", 150 if side == LARGE else 9001, side, side)
    with tw.config(threads=1):
        first = outputs(run(*given))
    given[0][::2, -1, 0], given[0][1, 1, 1] = np.nan, np.inf
    with tw.config(threads=3), np.errstate(all="raise"):
        again, alone = outputs(run(*given)), outputs(run(*(x[5] for x in given)))
    for x, y, z in zip(first, again, alone, strict=True):
        assert (x[3::2].tobytes(), x[5].tobytes()) == (y[3::2].tobytes(), z.tobytes())
    assert np.isnan(again[-1][::2]).reshape(len(again[-1][::2]), -1).any(1).all()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_threads_change_no_bit_of_a_large_result(function):
    given, found = operands(function, "d", 330, 330), set()
    for threads in (1, 3):
        with tw.config(threads=threads), np.errstate(over="ignore"):
            found.add(b"".join(x.tobytes() for x in outputs(getattr(tw.linalg, function)(*given))))
    assert len(found) == 1


def test_ctrl_c_and_a_lack_of_memory_raise(python):
    script = """
        import resource, signal, time
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for count, side in ((10**8, 8), (10**7, 100)):
            a = np.broadcast_to(np.eye(side), (count, side, side))
            tw.linalg.det(a[:9])
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            began = time.monotonic()
            try:
                tw.linalg.det(a)
            except KeyboardInterrupt:
                print(time.monotonic() - began < 1.05)
        resource.setrlimit(resource.RLIMIT_AS, (1 << 36, 1 << 36))
        try:
            tw.linalg.det(np.broadcast_to(1.0, (200_000, 200_000)))
        except MemoryError:
            print(tw.linalg.det(np.eye(100)))
    """
    assert python(script).split() == ["True", "True", "1.0"]
