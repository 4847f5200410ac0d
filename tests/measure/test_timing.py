"""Timing, against a clock that moves only when a test says so."""

import pytest

from tilewright.measure import timing


class Clock:
    def __init__(self):
        self.now, self.busy_until, self.calls = 0.0, 0.0, []

    def perf_counter(self):
        return self.now

    def process_time(self):
        return min(self.now, self.busy_until)

    def sleep(self, seconds):
        self.now += seconds

    def rival(self, name, seconds, *, first=0.0, spins=0.0):
        """A call that takes `first` more the first time, and whose threads go on for `spins` after it."""

        def run():
            self.now += seconds + (0 if name in self.calls else first) + (self.now < self.busy_until and not spins)
            self.busy_until = self.now + spins
            self.calls.append(name)

        return run


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", Clock())
    return timing.time


def test_median_and_spread_ignore_an_outlier():
    measured = timing.Timing((9.0, 10.0, 1000.0, 11.0, 8.0))
    assert (measured.median, measured.spread) == (10, pytest.approx(0.2))


@pytest.mark.parametrize("seconds", [1e-4, 0.05, 3])
def test_a_sample_is_one_warm_call(clock, seconds):
    timings = timing.time_in_turns({"only": clock.rival("only", seconds, first=10)}, 3)
    assert timings["only"].samples == pytest.approx([seconds] * 3)


def test_rivals_take_turns_and_each_round_is_reported(clock):
    timing.time_in_turns({name: clock.rival(name, 1) for name in "ab"}, 2, lambda: clock.calls.append("|"))
    assert "".join(clock.calls) == "abab|ab|"


def test_one_rivals_spinning_threads_do_not_slow_the_next(clock):
    timings = timing.time_in_turns({"a": clock.rival("a", 1, spins=0.1), "b": clock.rival("b", 1)}, 2)
    assert timings["b"].samples == pytest.approx([1, 1])


def test_a_thread_that_never_rests_does_not_stop_the_timing(clock):
    clock.busy_until = 1000
    timing.wait_for_quiet(timeout=2)
    assert clock.now == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("limits", "count"),
    [
        ({}, 1),
        ({"rounds": 3, "seconds": 1}, 3),
        ({"seconds": 4.5}, 5),
        ({"seconds": 99, "most_rounds": 7}, 7),
        ({"seconds": 1, "paced_by": "kernel"}, 4),
    ],
)
def test_rounds_go_on_until_their_own_time_is_spent(clock, limits, count):
    def one_round():
        clock.sleep(1)
        return {"kernel": 0.25}

    timings = timing.time_rounds(one_round, after_round=lambda: clock.sleep(100), **limits)
    assert timings["kernel"].samples == (0.25,) * count
