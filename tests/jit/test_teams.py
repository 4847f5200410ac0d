"""Teams of threads that all run at once, and their barriers."""

import ctypes

import numpy as np
import pytest

from tilewright import jit
from tilewright.jit import INDEX, Pointer, Value, routine
from tilewright.jit.outcome import GAVE_UP, Outcome
from tilewright.jit.pool import Team, barrier, run_tasks, run_team

ROUNDS, SLOTS = 200, 64
FAILING_ROUND, SIZE, TOKENS, ROUNDS_DONE = 0, 1, 2, 2 + SLOTS  # places in the memory of one team


@routine
def pass_tokens_round(memory: Pointer, team: Team, member: Value) -> None:
    """Each member takes its neighbour's token and adds 1. A member that ran ahead would lose or repeat a token."""
    memory, going = memory.to(INDEX), jit.Variable(1)
    memory[SIZE] = team.size
    with jit.loop(ROUNDS, only_while=lambda: going != 0) as round_number:
        token = memory[TOKENS + (member + 1) % team.size]
        going.set(barrier(team))
        memory[TOKENS + member] = token + 1
        with jit.when((round_number == memory[FAILING_ROUND]) & (member == team.size - 1)):
            Outcome(team.outcome).fail(GAVE_UP)
        going.set(barrier(team))
        memory[ROUNDS_DONE + member] = round_number + 1


@routine
def one_team(memory: Pointer, threads: Value) -> None:
    run_team(pass_tokens_round.pointer(), memory, threads, Outcome.local().clear())


@routine
def team_in_a_task(memory: Pointer, task: Value) -> None:
    one_team(memory.to(INDEX) + task * (ROUNDS_DONE + SLOTS), 4)


@routine
def two_tasks(memory: Pointer, threads: Value) -> None:
    run_tasks(team_in_a_task.pointer(), memory, 2, threads, Outcome.local().clear())


def run(entry, threads, failing_round=-1):
    memory = np.zeros((2, ROUNDS_DONE + SLOTS), np.int64)
    memory[:, FAILING_ROUND], memory[:, TOKENS:ROUNDS_DONE] = failing_round, 1000 * np.arange(SLOTS)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(entry.address())(memory.ctypes.data, threads)
    return memory


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 23])
def test_all_members_run_at_once_and_none_passes_a_barrier_early(threads):
    memory = run(one_team, threads)[0]
    assert memory[SIZE] == threads
    assert np.array_equal(memory[TOKENS:][:threads], np.roll(1000 * np.arange(threads), -ROUNDS) + ROUNDS)


def test_a_failure_stops_every_member_at_the_same_barrier():
    assert run(one_team, 5, failing_round=17)[0, ROUNDS_DONE:][:5].tolist() == [18] * 5


def test_a_team_in_a_busy_pool_is_its_caller_alone():
    assert run(two_tasks, 2)[:, [SIZE, TOKENS]].tolist() == [[1, ROUNDS]] * 2
