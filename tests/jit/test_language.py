"""Values, control flow, records and routines mean what their Python spelling suggests."""

import ctypes
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tilewright import jit
from tilewright.jit import BYTE, FLOAT64, INDEX, Pointer, Real, Record, Value, Variable, Vectors, routine
from tilewright.jit.symbols import shared_memory

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def run(write, *arrays):
    """Compile `write`, which takes a pointer to the elements of each array, and run it once."""

    @routine
    def entry() -> None:
        kinds = [jit.float_type(x.itemsize) if x.dtype.kind == "f" else INDEX for x in arrays]
        write(*(Pointer.at(x.ctypes.data).to(kind) for x, kind in zip(arrays, kinds, strict=True)))

    ctypes.CFUNCTYPE(None)(entry.address())()


def mapped(function, *inputs, dtype=None):
    """`function` of the inputs' elements, computed by generated code."""
    result = np.empty(len(inputs[0]), dtype or inputs[0].dtype)

    def write(target, *sources):
        with jit.loop(len(result)) as i:
            target[i] = function(*(source[i] for source in sources)).convert(target.element)

    run(write, result, *inputs)
    return result


def pairs(numbers):
    return [grid.ravel() for grid in np.meshgrid(numbers, numbers)]


def listed(write):
    """The integers that generated code passes to the function that `write` is given."""
    record = np.zeros(100, np.int64)

    def start(memory):
        def note(*numbers):
            for number in numbers:
                memory[0] += 1
                memory[memory[0]] = number

        write(note)

    run(start, record)
    return record[1 : 1 + record[0]].tolist()


@pytest.mark.parametrize(
    "function",
    [
        *COMPARISONS,
        *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor),
        lambda x, y: 3 - 2 * -x + ~y,
        lambda x, y: abs(x) << 3,
    ],
)
def test_integers_are_signed_and_wrap(function):
    x, y = pairs([0, 1, -7, 2**40, 2**63 - 1, -(2**63)])
    assert np.array_equal(mapped(function, x, y), function(x, y))


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod, lambda x, y: x >> (y & 7)])
def test_counts_divide_as_in_python(function):
    x, y = pairs([1, 3, 12, 2**40 + 1])
    assert np.array_equal(mapped(function, x, y), function(x, y))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(
    "function",
    [*COMPARISONS, operator.add, operator.mul, operator.truediv, lambda x, y: 1 / -x - abs(y), lambda x, y: x + y - x],
)
def test_floats_follow_ieee(function, dtype):
    x, y = pairs(np.array([0, -0.0, 0.1, -3, 1e30, np.inf, np.nan], dtype))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            mapped(function, x, y, dtype=int if function in COMPARISONS else dtype), function(x, y)
        )


def test_minimum_and_maximum_give_the_right_operand_beside_a_nan():
    x, y = np.array([1, 5, np.nan, 1]), np.array([2, 3, 7, np.nan])
    np.testing.assert_array_equal(mapped(jit.minimum, x, y), [1, 3, 7, np.nan])
    np.testing.assert_array_equal(mapped(jit.maximum, x, y), [2, 5, 7, np.nan])


def test_conversions_keep_the_number_and_reinterpretations_the_bits():
    x = np.array([-2.75, 0.1, 200])
    assert mapped(lambda v: v, x, dtype=np.int64).tolist() == [-2, 0, 200]
    assert np.array_equal(mapped(lambda v: v, x, dtype=np.float32), x.astype(np.float32))
    assert mapped(lambda v: v.convert(INDEX).convert(BYTE), x).tolist() == [-2, 0, -56]
    assert np.array_equal(mapped(lambda v: v.reinterpret(INDEX), x, dtype=np.int64), x.view(np.int64))


def test_a_run_time_value_cannot_steer_python():
    with pytest.raises(TypeError, match="when"):
        listed(lambda note: note(1 if jit.constant(1) > 0 else 2))


@pytest.mark.parametrize(("start", "stop", "step"), [(0, 4, 1), (-3, 8, 5), (2, 2, 1), (5, 0, 1)])
def test_a_loop_is_a_range(start, stop, step):
    def write(note):
        with jit.loop(stop, start, step) as i:
            note(i)

    assert listed(write) == list(range(start, stop, step))


def test_spans_end_with_what_is_left():
    def write(note):
        with jit.spans(jit.constant(10), 4) as span:
            note(*span)

    assert listed(write) == [0, 4, 4, 4, 8, 2]


def test_variables_carry_values_through_branches_until_a_return():
    def write(note):
        n = Variable(6)
        with jit.repeat(lambda: n != 1):
            with jit.either(n % 2 == 0) as (even, odd):
                with even:
                    n.set(n // 2)
                with odd:
                    n.add(2 * n + 1)
            with jit.when(n == 4):
                jit.return_()
            note(n)

    assert listed(write) == [3, 10, 5, 16, 8]


def test_atomics_return_what_they_found():
    def write(note):
        word = jit.stack_array(INDEX, 1)
        word[0] = 5
        note(word.atomic("add", 3), word.atomic("or", 1), word.atomic("xchg", 2))
        note(word.replace(3, 7).convert(INDEX), word.replace(2, 4).convert(INDEX), word.atomic_load())

    assert listed(write) == [5, 8, 9, 0, 1, 4]


@pytest.mark.parametrize("count", [-1, 0, 3, 9])
def test_a_mask_leaves_the_other_lanes_alone(count):
    vectors, source, loaded, stored = Vectors(8, 4), np.arange(1.0, 5), np.zeros(4), np.zeros(4)

    def write(source, loaded, stored):
        mask = vectors.first(jit.constant(count))
        vectors.store(loaded, vectors.load(source, mask, vectors.full(-1)))
        vectors.store(stored, vectors.broadcast(source + 3), mask)

    run(write, source, loaded, stored)
    assert np.array_equal([loaded, stored], [np.where(source <= count, *pair) for pair in ((source, -1), (4, 0))])


@pytest.mark.parametrize("lines", [1, 2, 8])
def test_interleaving_transposes(lines):
    vectors, matrix = Vectors(4, 8), np.arange(8 * lines, dtype=np.float32).reshape(lines, 8)
    result = np.zeros(matrix.size, np.float32)

    def write(source, target):
        for i, values in enumerate(jit.interleave([vectors.load(source + 8 * i) for i in range(lines)])):
            vectors.store(target + 8 * i, values)

    run(write, matrix, result)
    assert np.array_equal(result, matrix.T.ravel())


class Point(Record):
    count: Value
    weight: Real


class Segment(Record):
    start: Point
    stop: Point
    data: Pointer


def test_python_and_generated_code_share_a_record():
    memory = (Segment.layout * 2)()
    memory[1].start = Point.layout(3, 0.5)

    def write():
        segment = Segment.over(shared_memory("segments", memory), 1)
        copy = segment.start.private()
        segment.stop = copy.update(count=copy.count + 1, weight=copy.weight * 3)
        segment.data = segment.stop.place("weight")

    run(write)
    start, stop = memory[1].start, memory[1].stop
    assert (start.count, start.weight, stop.count, stop.weight) == (3, 0.5, 4, 1.5)
    assert memory[1].data == ctypes.addressof(stop) + 8
    assert not any(bytes(memory[0]))


def test_routines_call_each_other_with_every_kind_of_argument():
    @routine
    def weigh(power: int, point: Point, table: Pointer, index: Value, extra: Real) -> Real:
        return point.weight * 10**power + table.to(FLOAT64)[index] + extra

    def write(table):
        table[0] = weigh(2, Point.local(weight=3), table, 1, jit.constant(0.5, FLOAT64))

    table = np.array([0.0, 20.0])
    run(write, table)
    assert table[0] == 320.5


def test_each_variant_is_written_once_however_many_threads_ask():
    written = []

    @routine
    def add(amount: int, x: Value) -> Value:
        written.append(amount)
        return x + amount

    with ThreadPoolExecutor(8) as threads:
        addresses = list(threads.map(add.address, [1, 2] * 8))
    assert sorted(written) == [1, 2]
    assert [ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(10) for address in addresses] == [11, 12] * 8
