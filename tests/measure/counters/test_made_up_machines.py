"""The tables, the scaling and the reasons, on machines that are made up."""

import errno
import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from tilewright.measure import counters
from tilewright.measure.counters import events, kernel, reasons, scaling
from tilewright.measure.counters.kernel import Reading

UNITS = "sys/bus/event_source/devices"
PLAIN = {f"{UNITS}/cpu/type": "4"}
PARANOID, STATUS = "proc/sys/kernel/perf_event_paranoid", "proc/self/status"


def hybrid(performance):
    files = {"core/type": "4", "core/cpus": performance, "atom/type": "10", "atom/cpus": "9000-9007"}
    return {f"{UNITS}/cpu_{name}": text for name, text in files.items()}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`readings` maps (type, config) to what one thread's counter reads. Any other event fails with `error`."""

    def make(core, files, readings, error=errno.ENOENT, at_once=6):
        opened = {}

        def open_event(code, thread=0, group=-1):
            if code not in readings or (group >= 0 and len(members) == at_once):
                raise OSError(error, os.strerror(error))
            members[:] = [*members, code] if group >= 0 else [code]
            file = os.memfd_create("counter")
            opened[os.fstat(file).st_ino] = iter([Reading(7, 9, 8), Reading(*readings[code]).since((-7, -9, -8))])
            return file

        members = []
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(counters, "ROOT", tmp_path)
        monkeypatch.setattr(counters, "this_processor", lambda: SimpleNamespace(core=core))
        monkeypatch.setattr(kernel, "threads", lambda: {0})
        monkeypatch.setattr(kernel, "open_event", open_event)
        monkeypatch.setattr(kernel, "read_event", lambda file: next(opened[os.fstat(file).st_ino]))

    return make


def count(name):
    before = len(os.listdir("/proc/self/fd"))
    with tw.counters(name) as counts:
        pass
    assert len(os.listdir("/proc/self/fd")) == before
    return counts


@pytest.mark.parametrize(
    ("core", "name", "weights"),
    [
        ("skylake-avx512", "PAPI_DP_OPS", {0x01C7: 1, 0x04C7: 2, 0x10C7: 4, 0x40C7: 8}),
        ("sapphirerapids", "PAPI_SP_OPS", {0x02C7: 1, 0x08C7: 4, 0x20C7: 8, 0x80C7: 16}),
        ("icelake-server", "PAPI_FP_OPS", {0x03C7: 1, 0x04C7: 2, 0x18C7: 4, 0x60C7: 8, 0x80C7: 16}),
        ("broadwell", "PAPI_FP_OPS", {0x03C7: 1, 0x04C7: 2, 0x18C7: 4, 0x20C7: 8}),
        ("cascadelake", "PAPI_L3_TCM", {0x412E: 1}),
        ("znver1", "PAPI_DP_OPS", {0xF003: 1}),
        ("znver4", "PAPI_FP_OPS", {0x1F03: 1}),
        ("znver5", "PAPI_FP_OPS", {0x0F03: 1}),
        ("znver3", "PAPI_L2_TCM", {0x0964: 1}),
        ("neoverse-v1", "PAPI_FP_OPS", {0x80C0: 2, 0x80C1: 1}),
    ],
)
def test_a_derived_event_is_the_weighted_sum_of_the_vendors_codes(machine, core, name, weights):
    machine(core, PLAIN, {(4, config): (100**place, 5, 5) for place, config in enumerate(weights)})
    assert count(name)[name] == sum(100**place * weight for place, weight in enumerate(weights.values()))


def test_every_listed_name_has_a_code_somewhere():
    assert {name for table in (events.PORTABLE, *events.NATIVE.values()) for name in table} == set(events.NAMES)
    assert set(events.ALIASES.values()) <= set(events.NAMES)


def test_each_part_is_scaled_by_itself_and_the_count_says_so(machine):
    machine("neoverse-v1", PLAIN, {(4, 0x80C0): (10, 1000, 250), (4, 0x80C1): (100, 1000, 500)})
    counts = count("PAPI_FP_OPS")
    assert (counts["PAPI_FP_OPS"], counts.scaled) == (2 * 40 + 200, {"PAPI_FP_OPS": 0.25})
    assert "scaled up from 25.0%" in str(counts)


@pytest.mark.parametrize(
    ("name", "readings", "words"),
    [
        ("PAPI_FP_OPS", {(4, 0x80C0): (10, 9, 9), (4, 0x80C1): (0, 9, 0)}, "never got a counter"),
        ("PAPI_FP_OPS", {(4, 0x80C0): (10, 9, 9)}, "kernel has no such event"),
        ("PAPI_DP_OPS", {}, "knows no such event for this CPU (neoverse-v1)"),
        ("cycles", {(0, 0): (0, 9, 9)}, "stayed at 0"),
        ("cycles", {(0, 0): (-5, 9, 9)}, "ran backwards"),
        ("cycles", {(0, 0): (2**64 - 20, 9, 9)}, "ran backwards"),
        ("cycles", {(0, 0): (5, 9, -3)}, "ran backwards"),
        ("PAPI_FP_OPS", {(4, 0x80C0): (100, 9, 9), (4, 0x80C1): (-5, 9, 9)}, "ran backwards"),
    ],
)
def test_what_was_not_counted_is_none_not_zero(machine, name, readings, words):
    machine("neoverse-v1", PLAIN, readings)
    counts = count(name)
    assert counts[name] is None
    assert words in counts.reasons[name]


def test_what_did_not_happen_is_zero(machine):
    machine("znver4", PLAIN, {(3, 0x10003): (0, 9, 9)})
    assert count("PAPI_TLB_DM")["PAPI_TLB_DM"] == 0


@pytest.mark.parametrize(
    ("error", "files", "words"),
    [
        (errno.EACCES, {PARANOID: "4", STATUS: "Seccomp:\t2"}, "is 4: have root run"),
        (errno.EACCES, {PARANOID: "2"}, "SELinux"),
        (errno.EPERM, {PARANOID: "4", STATUS: "Name:\tpython\nSeccomp:\t2"}, "--cap-add PERFMON"),
        (errno.ENOSYS, {STATUS: "Seccomp:\t0"}, "CONFIG_PERF_EVENTS"),
        (errno.ENOENT, {"proc/cpuinfo": "flags : fpu hypervisor"}, "this virtual machine"),
        (errno.ENOENT, {}, "found no hardware counters"),
        (errno.EBUSY, PLAIN, "busy"),
    ],
)
def test_each_obstacle_has_its_own_reason_and_remedy(machine, error, files, words):
    machine("znver4", files, {}, error)
    assert words in count("PAPI_TOT_CYC").reasons["PAPI_TOT_CYC"]


def test_a_hybrid_cpu_adds_up_both_kinds_of_core_without_scaling(machine):
    machine("alderlake", hybrid("0-3"), {(0, 4 << 32 | 1): (30, 1000, 250), (0, 10 << 32 | 1): (50, 1000, 750)})
    counts = count("PAPI_TOT_INS")
    assert (counts["PAPI_TOT_INS"], counts.scaled) == (80, {})


def test_a_hybrid_cpu_counts_native_events_only_when_held_to_performance_cores(machine):
    machine("alderlake", hybrid("8000-8003"), {(4, 0x412E): (5, 9, 9)})
    assert count("PAPI_L3_TCM").reasons == {"PAPI_L3_TCM": reasons.hybrid("8000-8003")}
    machine("alderlake", hybrid("0,1-7999"), {(4, 0x412E): (5, 9, 9)})
    assert count("PAPI_L3_TCM")["PAPI_L3_TCM"] == 5


def test_the_survey_lists_what_opens_and_finds_the_largest_group(machine):
    machine("znver4", PLAIN, {(0, 4): (0, 0, 0), (4, 0x1F03): (0, 0, 0)}, at_once=6)
    found = counters.survey()
    assert (found["countable"], found["hardware_events_at_once"]) == (["PAPI_FP_OPS", "PAPI_BR_INS"], 6)
    assert sum(len(each["events"]) for each in found["not_countable"]) == len(events.NAMES) - 2


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 10**12), st.integers(1, 100)), min_size=1))
def test_scaling_recovers_the_total_of_threads_with_steady_rates(threads):
    readings = [Reading(rate * time * share, time * 100, time * share) for rate, time, share in threads]
    estimate = scaling.over_threads([*readings, Reading(0, 0, 0)])
    assert estimate.value == sum(rate * time * 100 for rate, time, _ in threads)
    assert estimate.share <= 1


def test_a_thread_that_had_no_turn_is_given_the_mean_rate():
    assert scaling.over_threads([Reading(30, 300, 300), Reading(0, 100, 0)]) == (40, 0.75)
