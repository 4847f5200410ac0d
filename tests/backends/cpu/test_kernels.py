"""The generated kernels: run on every instruction set that this CPU has, and compiled for the others."""

import itertools
import re

import numpy as np
import pytest
from fences import Fence
from layouts import ORDERS, whole
from targets import LISTABLE

import tilewright as tw
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64
from tilewright.backends.cpu.packed.classical import multiply_panels
from tilewright.backends.cpu.packed.update import update
from tilewright.backends.cpu.packing import pack
from tilewright.backends.cpu.tiles import Order, Tile
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, available

floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
TRANSPOSES = list(itertools.product("CF", repeat=2))


@floats
def test_every_m_and_n_to_50_is_exact_and_nothing_else_is_written(isa, dtype):
    a, b = whole(50, 19, dtype=dtype), whole(19, 50, dtype=dtype)
    exact = a.astype(int) @ b.astype(int)
    pairs = [(np.array(a, order=left), np.array(b, order=right)) for left, right in TRANSPOSES]
    outs = [order(np.zeros((52, 52), dtype)) for order in ORDERS.values()]
    for m, n in itertools.product(range(1, 51), repeat=2):
        expected = np.full((52, 52), 999, dtype)
        expected[1 : m + 1, 1 : n + 1] = exact[:m, :n]
        for turn, (left, right) in enumerate(pairs):
            out = outs[(m + n + turn) % len(outs)]  # so each shape meets every transpose and every order of C
            out.fill(999)
            tw.matmul(left[:m], right[:, :n], out[1 : m + 1, 1 : n + 1])
            assert (out == expected).all(), (m, n, TRANSPOSES[turn], out.strides)


@floats
def test_every_depth_to_40_is_exact(isa, dtype):
    for k, (left, right) in itertools.product(range(41), TRANSPOSES):
        a, b = np.array(whole(21, k, dtype=dtype), order=left), np.array(whole(k, 37, dtype=dtype), order=right)
        assert np.array_equal(tw.matmul(a, b), a @ b), (k, left, right)


@floats
@pytest.mark.parametrize("threads", [1, 3])
def test_many_blocks_add_up_in_every_order(isa, tiny_blocks, dtype, threads):
    a, b, c = whole(141, 77, dtype=dtype), whole(77, 115, dtype=dtype), whole(141, 115, dtype=dtype)
    with tw.config(threads=threads):
        for names in itertools.product(ORDERS, repeat=3):
            operands = (ORDERS[name](x) for name, x in zip(names, (a, b, c), strict=True))
            assert np.array_equal(tw.gemm(*operands, alpha=2, beta=-3), 2 * (a @ b) - 3 * c), names


@floats
def test_no_byte_beyond_an_operand_is_touched(isa, dtype):
    fences, random = [Fence() for _ in range(3)], np.random.default_rng(0)
    for m, k, n in (*itertools.product((1, 3, 17), repeat=3), (8, 16, 32), (33, 31, 47), (131, 163, 133)):
        a, b, c = (random.uniform(1, 2, shape).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
        for *orders, at_end in itertools.product(*[("C", "F", "reversed")] * 3, (False, True)):
            operands = map(Fence.place, fences, (a, b, c), orders, [at_end] * 3)
            assert abs(tw.gemm(*operands, beta=1) / (a @ b + c) - 1).max() < 1e-4


def test_the_chosen_instruction_set_is_the_one_that_runs(python):
    script = """
        from tilewright.jit import compiler
        translate, seen = compiler.translate, set()
        compiler.translate = lambda module, isa, *rest: seen.add(isa.name) or translate(module, isa, *rest)
        for block in (tw.config(), tw.config(isa="WIDEST")):
            with block:
                tw.matmul(np.eye(60), np.eye(60))
            print(*sorted(seen))
    """
    widest = available()[0].name
    lines = python(script.replace("WIDEST", widest), TILEWRIGHT_ISA="generic", TILEWRIGHT_CACHE="off").splitlines()
    assert [set(line.split()) for line in lines] == [{"generic"}, {"generic", widest}]


@pytest.mark.parametrize("name", sorted(INSTRUCTION_SETS.keys() - {isa.name for isa in available()}))
@pytest.mark.parametrize("multiply", [tw.matmul, tw.gemm])
def test_an_instruction_set_that_the_cpu_lacks_is_a_clear_error(name, multiply):
    x = np.ones((3, 1, 40, 40))
    with tw.config(isa=name), pytest.raises(ValueError, match=f"lacks the instruction set {name}; it has .*generic"):
        multiply(x, x.swapaxes(0, 1))
    assert (multiply(x, x) == 40).all()


# Patterns for a vector register, a multiply-add, and a vector on the stack.
INSTRUCTIONS = {
    "avx512": ("%zmm", r"vfmadd\d+p[sd]\s.*%zmm", r"%zmm.*\(%rsp\)|\(%rsp\).*%zmm"),
    "avx2": ("%ymm", r"vfmadd\d+p[sd]\s.*%ymm", r"%ymm.*\(%rsp\)|\(%rsp\).*%ymm"),
    "neon": (r"\b(q\d+|v\d+\.)", r"fmla\s+v\d+\.(4s|2d)", r"\sq\d+.*\[sp"),
}


def tile_of(name, size):
    isa, (mr, vectors) = INSTRUCTION_SETS[name], tuning.CLASSICAL_TILES[name]
    return Tile(isa, size, mr, vectors * isa.vector_bytes // size)


@pytest.mark.parametrize("size", [4, 8])
@pytest.mark.parametrize("name", sorted(LISTABLE))
def test_the_micro_kernel_is_vector_multiply_adds_that_seldom_spill(name, size):
    tile, (_, multiply_add, spill) = tile_of(name, size), INSTRUCTIONS[name]
    blocks = re.split(r"^\.LBB\w+:", multiply_panels.assembly(tile, tile), flags=re.MULTILINE)
    inner = max(blocks, key=lambda block: len(re.findall(multiply_add, block)))
    assert len(re.findall(multiply_add, inner)) >= tile.bytes // tile.isa.vector_bytes
    assert len(re.findall(spill, inner)) <= len(re.findall(multiply_add, inner)) // 40


@pytest.mark.parametrize("size", [4, 8])
@pytest.mark.parametrize("name", sorted(LISTABLE))
def test_packing_and_edge_kernels_compile_to_vector_code(name, size):
    tile, (register, _, _) = tile_of(name, size), INSTRUCTIONS[name]
    assert re.search(register, multiply_panels.assembly(tile, tile.covering(1, 1)))
    assert re.search(register, update.assembly(tile, FLOAT32 if size == 4 else FLOAT64, Order.ROWS))
    for order in (Order.ROWS, Order.COLUMNS):
        assert re.search(register, pack.assembly(tile.b, order))
