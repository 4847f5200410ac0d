"""The kernels that are compiled for one shape alone. The planner asks for them here, in Python, once they repay it."""

import ctypes
from dataclasses import replace
from typing import Any

from tilewright.backends.cpu import kernels
from tilewright.backends.cpu.cost_model import Method, Outline
from tilewright.backends.cpu.counting import ceil_div, first_and_last
from tilewright.backends.cpu.direct.dots import multiply_dots
from tilewright.backends.cpu.direct.rows import multiply_rows
from tilewright.backends.cpu.direct.stacks import Layout, StackKernel, multiply_stack
from tilewright.backends.cpu.direct.tiling import Ahead, DirectKernel, Exact, Loads
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Variant
from tilewright.backends.cpu.packing import pack_exact
from tilewright.backends.cpu.plans import Algorithm, DirectPlan
from tilewright.backends.cpu.records import WHOLE, Shape
from tilewright.backends.cpu.tiles import Content, Order, Panel, order_of
from tilewright.jit.symbols import callback
from tilewright.machine.instruction_sets import InstructionSet

_MOST_EXACT_KERNELS = 1024  # of some 10 kB each, which are never freed
_LEAST_STACK = 256

_exact_kernels: set[tuple[DirectKernel, int, int]] = set()  # each with the steps of the B that is packed for it


def kernel_for(format: Format, isa: InstructionSet, widens: bool, variant: Any) -> DirectKernel:
    """From a `DirectVariant.layout`. A kernel that `widens` writes its sums without rounding them to the format."""
    flags = {name: bool(getattr(variant, name)) for name in ("dots", "prefetches_b", "prefetches_c", "interleaves")}
    counts = {name: getattr(variant, name) for name in ("lanes", "rows", "across", "ways", "unroll")}
    loads = Loads.IN_PLACE if variant.dots else Loads(variant.loads)  # `dots` reads a packed B as it reads any other.
    kinds = {"loads": loads, "prefetches_a": Ahead(variant.prefetches_a)}
    return DirectKernel(isa, format, format.exact if widens else format, **kinds, **flags, **counts)  # type: ignore[arg-type]


def variant_of(kernel: DirectKernel) -> Variant:
    return multiply_dots if kernel.dots else multiply_rows, kernel


@callback
def offer_exact_kernel(request: int, whole_address: int, plan_address: int) -> int:
    """Put an exact kernel into a `DirectPlan`, unless there are too many.

    Regions and blocks are whole numbers of tiles, so the only edges are those of the whole product.
    """
    (format, isa), whole = kernels.target_of(request), Shape.layout.from_address(whole_address)
    plan = DirectPlan.layout.from_address(plan_address)
    shape, packs = plan.grid.shape, plan.variant.loads == Loads.PACKED
    kernel = kernel_for(format, isa, plan.grid.is_staged, plan.variant)
    heights, widths = first_and_last(whole.m, kernel.rows), first_and_last(whole.n, kernel.columns)
    depth = min(plan.grid.kc, shape.k)
    is_even = not depth or shape.k % depth == whole.k % depth == 0
    a, b, c = ((x.row_step, x.column_step) for x in (shape.a, plan.packed_b if packs else shape.b, shape.c))
    exact = Exact(heights, widths, depth if is_even else None, plan.chunk, a, b, c, (plan.a_sign, plan.b_sign))
    kernel, steps = replace(kernel, exact=exact), (shape.b.column_step, shape.b.row_step)
    if len(_exact_kernels) < _MOST_EXACT_KERNELS:
        _exact_kernels.add((kernel, *steps))
    if (kernel, *steps) in _exact_kernels:
        plan.kernel = kernels.load(variant_of(kernel))
        if packs and exact.depth:
            width, order = (1, Order.SCATTERED) if kernel.dots else (kernel.columns, order_of(*steps, format.size))
            plan.pack_b = pack_exact.address(Panel(isa, format.size, width, Content.INTEGER), order, exact.depth, steps)
    return 0


@callback
def offer_stack_kernel(request: int, outline_address: int, method_address: int) -> int:
    """If the product is a stack of tiny matrices that lie close together, rewrite the outline and method to suit."""
    format, isa = kernels.target_of(request)
    outline, method = Outline.layout.from_address(outline_address), Method.layout.from_address(method_address)
    shape = Shape.layout.from_buffer_copy(outline.shape)
    if shape.count == 1:  # A tall matrix is a stack of rows.
        if isa.name == "avx2" and max(shape.k, shape.n) > 2:  # Its shuffles of two registers cost more than they save.
            return 0
        shape.count, shape.m, shape.a.step, shape.c.step = shape.m, 1, shape.a.row_step, shape.c.row_step
    # `dots` sums in another order.
    if not method.variant.dots and outline.triangle == WHOLE and (kernel := _stack_kernel(format, isa, shape)):
        m, k, n, lanes = shape.m, shape.k, shape.n, isa.vector_bytes // format.sum_size
        cycles = ceil_div(kernel.group * m * n, lanes) * (k + 2) / kernel.group
        across = Method.layout(Algorithm.ACROSS_THE_STACK, cycles, mr=m, nr=n, kc=k, most_columns=n, chunk=k)
        across.variant.loads, across.stack_kernel = Loads.IN_PLACE, kernels.load((multiply_stack, kernel))
        ctypes.pointer(method)[0], outline.shape = across, shape
    return 0


def _stack_kernel(format: Format, isa: InstructionSet, shape: Any) -> StackKernel | None:
    size, m, k, n, lanes = format.size, shape.m, shape.k, shape.n, isa.vector_bytes // format.sum_size
    is_dense = shape.c.step == m * n * size and shape.c.column_step == size and (m == 1 or shape.c.row_step == n * size)
    if (
        size != format.sum_size
        or format.kind == "c"
        or not is_dense
        or shape.count < _LEAST_STACK
        or not 0 < k <= lanes
    ):
        return None
    a, b = (Layout(x.step // size, x.row_step // size, x.column_step // size) for x in (shape.a, shape.b))
    group = max(1, min(lanes // (m * n), 2 * lanes // (k * max(m, n * (b.stack != 0)))))
    reaches = [
        abs(x.stack) * (group - 1) + abs(x.row) * (rows - 1) + abs(x.column) * (columns - 1) + 1
        for x, rows, columns in ((a, m, k), (b, k, n))
    ]
    if max(reaches) > 2 * lanes or m * n > 2 * lanes:  # One shuffle draws on two registers.
        return None
    return StackKernel(isa, format, m, k, n, a, b, group)
