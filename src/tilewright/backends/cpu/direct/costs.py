"""The direct methods that could do a product: the kernel, the tile and the blocks of each, and what it would cost."""

from typing import Any

from tilewright.backends.cpu.cost_model import SHALLOW, Method, Outline, memory_cycles, packing_cycles, real
from tilewright.backends.cpu.counting import ceil_div, even_size, first_and_last, round_up
from tilewright.backends.cpu.direct.tiling import Ahead, Loads, has_quick_masks, most_accumulators, run_ahead
from tilewright.backends.cpu.formats import FLOAT16, Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.packed.classical import CHUNK
from tilewright.backends.cpu.plans import Algorithm
from tilewright.backends.cpu.records import WHOLE, Shape
from tilewright.backends.cpu.tiles import Order, order_of
from tilewright.backends.cpu.tuning import Tuning
from tilewright.jit import (
    FLOAT64,
    Number,
    Value,
    Variable,
    constant,
    either,
    loop,
    maximum,
    minimum,
    pick,
    return_,
    routine,
    select,
    when,
)
from tilewright.machine.instruction_sets import InstructionSet

_SHORT_SLICE = 48 << 10  # bytes of B whose rows end too soon to prefetch along them, so the next slice is fetched
_L1_BYTES = 32 << 10
_SLICE_BYTES = _L1_BYTES // 2  # of what is prefetched a slice ahead, so that two slices fit
_MOST_RUNS_WITH_C = 32  # on any core, if rows of C go to main memory beside those of B
_LATENCY = 4.4  # of a multiply-add, with a margin: a tile whose sums only just hide it falls behind
_DOTS_RUN_BYTES = 16384  # of a row, so that the hardware has time to learn to prefetch it


@routine
def offer_methods(
    format: Format, isa: InstructionSet, request: Request, outline: Outline, allows_dots: Value, best: Method
) -> None:
    """`best` holds the packed method. Put a direct one in its place if any is cheaper, either way round.

    Two rounds find the best method for a C that lies by rows, and that fixes the order of the sums. If C lies by
    columns, a third round looks for a transposed method that keeps this order and so spares the staging.
    """
    given, tuned, candidate = outline.shape, request.tuning, Method.local()
    has_half = (outline.is_symmetric != 0) | (outline.triangle != WHOLE)  # Only the packed method skips a triangle.
    must_stage = (outline.triangle != WHOLE) | (outline.has_complex_factors != 0)
    least, shape = Variable(best.cycles * select(has_half & (given.m > 64), 0.6, 1)), given.private()
    staging = 1200 + 8 * real(given.m) * given.n
    with loop(3) as round_:
        m, k, n, is_run = shape.m, shape.k, shape.n, shape.b.column_step == format.size
        keeps_order = round_ == 2
        with when(keeps_order):
            with when(must_stage | ~_could_turn(format, given, best)):
                return_()
            is_cached = real(m) * n * format.size < tuned.l2_bytes // 4  # Then staging costs less than is usual.
            least.add(staging * select(is_cached, 0.4, 1))
        has_long_rows = (
            (shape.a.column_step == format.size) & (n <= minimum(m, 64)) & (k > _shallowest_dots(format, isa, shape))
        )
        may_dot = has_long_rows & (allows_dots != 0) & ~keeps_order
        by_columns = select(_can_transpose(format, isa, shape), Loads.TRANSPOSED, Loads.GATHERED)
        possible = [is_run | (by_columns == Loads.TRANSPOSED) | (n * format.parts <= 8), ~is_run | (m > 16), may_dot]
        with loop(len(possible)) as number, when(pick(number, possible)):
            candidate.clear().update(algorithm=Algorithm.DIRECT, swapped=round_ > 0, kc=select(keeps_order, best.kc, 0))
            with either(number == 2) as (dots, rows):
                with dots:
                    _estimate_dots(format, isa, shape, tuned, candidate)
                with rows:
                    loads = select(number == 1, Loads.PACKED, select(is_run, Loads.IN_PLACE, by_columns))
                    _estimate_rows(format, isa, shape, tuned, loads, candidate)
            writing = select(round_ == 1, _turning_cycles(format, shape, candidate, staging), 0)
            cycles = candidate.cycles + select(must_stage, staging, writing)
            with when((cycles < least) & (~keeps_order | (candidate.variant.ways == 1))):
                with when(keeps_order):  # These two decide how k is cut into pieces.
                    candidate.update(cycles=best.cycles, shortest_piece=best.shortest_piece)
                least.set(cycles)
                best.copy_of(candidate)
        shape.copy_of(given.transposed())


def _could_turn(format: Format, shape: Shape, method: Method) -> Any:
    """Whether the method would stage a C that lies by columns, and takes its steps of k one by one."""
    is_plain = (method.algorithm == Algorithm.DIRECT) & (method.variant.dots == 0) & (method.variant.ways == 1)
    stages = (shape.c.order(format.size) == Order.COLUMNS) & (method.swapped == 0) & (shape.m > 1)
    stages &= ~can_interleave(format, shape, method) | (shape.c.column_step != shape.m * format.size)
    return is_plain & stages & (shape.k > SHALLOW) & (format.kind != "c")


def _is_avx2_float(format: Format, isa: InstructionSet) -> bool:
    """Whether it is AVX2 with a format whose steps need nothing but plain loads and multiply-adds."""
    return isa.name == "avx2" and format.kind == "f" and format is not FLOAT16


def _can_transpose(format: Format, isa: InstructionSet, shape: Shape) -> Any:
    """Whether the kernel could load B as `Loads.TRANSPOSED`, which takes whole AVX2 vectors and one set of sums."""
    is_wide = shape.n > 32  # Tiny products gain too little to repay compiling one more kernel.
    is_shallow = (shape.k >= 4) & (shape.k <= SHALLOW)  # Four steps are the most that are loaded together.
    return (shape.b.row_step == format.size) & is_shallow & is_wide & _is_avx2_float(format, isa)


def can_interleave(format: Format, shape: Shape, method: Method) -> Any:
    """Whether one pass of one tile could hold all the rows of C."""
    return (shape.m <= 8) & (shape.k <= method.kc) & (format.parts == 1)


def _turning_cycles(format: Format, shape: Shape, method: Method, staging: Value) -> Any:
    """What a method for the transposed product takes to write by rows the C that was asked for."""
    m, n, variant = shape.m, shape.n, method.variant
    interleaving = real(m) * n * minimum(m - 1, 3) / variant.lanes
    repacks = (variant.loads == Loads.PACKED) & (shape.b.step == 0) & (shape.count > 1)  # Staging takes one at a time.
    cycles = select(
        can_interleave(format, shape, method), interleaving, staging + select(repacks, real(n) * shape.k, 0)
    )
    return select((variant.dots != 0) | (m == 1) | (n == 1), 0, cycles)


def _shallowest_dots(format: Format, isa: InstructionSet, shape: Shape) -> Any:
    """`dots` sums in an order of its own, so it leaves alone what might be tiny or run across the stack."""
    of_tall = minimum(max(4, isa.vector_bytes // format.sum_size // 2) * shape.n, 16)
    return select(shape.m <= 32, select(shape.n > 1, SHALLOW, 16), of_tall)


def _ways(format: Format, sums: Value, steps: Value) -> Any:
    """Eight sums in flight hide the latency of two pipes."""
    return select(steps > SHALLOW, maximum(8 // (sums * format.parts), 1), 1)


def _rows_ahead(format: Format, shape: Shape, l2_bytes: Value) -> Value:
    """Prefetch the next rows if A is large and has short ones that follow each other, in either order of memory."""
    a, k, size = shape.a, shape.k, format.size
    is_large = real(select(a.step != 0, shape.count, 1)) * shape.m * k * size > 2 * l2_bytes
    short_rows = (a.column_step == size) & (a.row_step == k * size) & (k * size <= 4096)
    follow = short_rows | ((a.row_step == size) & (k <= SHALLOW))
    return select(is_large & (shape.n <= 64) & follow, Ahead.ROWS, Ahead.NOTHING)


def _most_streams(shape: Shape, tuned: Tuning) -> Any:
    """The runs of memory that can be followed at once.

    They are fewer if B's rows fall into the same sets of the L1 cache, and must stay there for many rows of A.
    """
    collide = ((abs(shape.b.row_step) + 16) % 2048 <= 32) & (abs(shape.b.row_step) > 16) & (shape.m > 16)
    return select(collide, minimum(tuned.most_streams, 24), tuned.most_streams)


def _streamed_depth(format: Format, shape: Shape, tuned: Tuning, loads: Value) -> Any:
    """Memory delivers best when few rows of B are read side by side; but each slice is a pass over C."""
    m, k, n = shape.m, shape.k, shape.n
    in_one_pass = (k <= SHALLOW) & ((m > 1) | (loads == Loads.TRANSPOSED))
    side_by_side = select(in_one_pass | (m > tuned.few_rows), SHALLOW, 16)
    side_by_side = select(m > 16, maximum(_most_streams(shape, tuned), SHALLOW), side_by_side)
    prefetched_lines = n + select(tuned.prefetches_slices != 0, m, 0)
    return maximum(_SLICE_BYTES // (prefetched_lines * format.size), side_by_side)


def _choose_blocks_of_b(format: Format, shape: Shape, tuned: Tuning, loads: Value, method: Method) -> None:
    """How `multiply_rows` is to read B, the greatest width of a block, and its depth if the method has none yet."""
    size, m, k, n, room = format.size, shape.m, shape.k, shape.n, tuned.l2_bytes // 4
    packs, streamed = loads == Loads.PACKED, select(loads == Loads.IN_PLACE, Loads.STREAMED, loads)
    depth = method.kc
    with either(real(k) * n * size <= select(packs | (m > 8), room, 3 * room)) as (fits, too_large):
        with fits:
            method.variant.loads = select(real(shape.count) * abs(shape.b.step) > 2 * tuned.l2_bytes, streamed, loads)
            method.update(kc=maximum(k, 1), most_columns=n)
        with too_large:
            fitting = room // (select(depth > 0, depth, k) * size)
            columns = minimum(n, select(depth > 0, fitting, maximum(fitting, 256)))
            packed_depth = maximum(room // (round_up(columns, method.variant.lanes) * size), SHALLOW)
            method.kc = even_size(k, select(packs, packed_depth, _streamed_depth(format, shape, tuned, loads)))
            method.most_columns = select(packs, columns, room // (m * format.exact.size))
            method.variant.loads = streamed
    method.kc = select(depth > 0, depth, method.kc)


def _choose_tile(format: Format, isa: InstructionSet, shape: Shape, method: Method) -> Value:
    """Give `multiply_rows` its best tile, and return the cycles of its arithmetic."""
    variant, parts, m, k, kc = method.variant, format.parts, shape.m, shape.k, method.kc
    lanes, loads, accumulators = variant.lanes, variant.loads, most_accumulators(format, isa)
    vectors, is_in_place = ceil_div(shape.n * parts, lanes), (loads == Loads.IN_PLACE) | (loads == Loads.STREAMED)
    # A load that straddles two cache lines counts twice. In place, most of 64 bytes do, and half of AVX2's.
    straddling = select(lanes * format.part_size == 64, 2.0, 1.5 if isa.name == "avx2" else 1.0)
    reads = select(loads == Loads.GATHERED, lanes, select(is_in_place, straddling, 1))
    reads, vectors_at_once = select(loads == Loads.TRANSPOSED, 3, reads), select(loads == Loads.TRANSPOSED, 1, vectors)
    load_cycles = 0.57 if isa.name == "avx2" else 0.5  # Zen 3 does not quite keep up two loads in each cycle.
    slack, widening = select(is_in_place, 1.04, 1), 1 if format.part_size >= 4 else 1.5
    # Each row of tiles reads the whole block of B, at 32 bytes a cycle if that has left the L1 cache.
    from_l2 = select((m > 4) & (real(kc) * shape.n * format.size > _L1_BYTES), lanes * format.part_size / 32, 0)
    # At each step, the last vector of a row that is read in place needs a masked load and a blend. A tiny product
    # puts up with that, rather than compile the kernels that pack.
    masking = select(is_in_place & (shape.n * parts % lanes != 0) & (maximum(m, k) > 32), k, 0)

    widths = [across for across in (1, 2, 3, 4, 8) if across <= min(accumulators // 2, isa.registers // 4)]
    # A row of B and an element of A need registers too.
    heights = [min(8, accumulators // across, (isa.registers - across - 1) // (across * parts)) for across in widths]

    def tile_cycles(rows: Value, across: Value, ways: Value) -> Any:
        sums = rows * across * parts
        reading = maximum((rows * parts + across * reads) * load_cycles, across * from_l2)
        step = maximum(sums / 2 * slack, reading, _LATENCY / ways)
        return k * step * widening + ceil_div(k, kc) * (10 + 1.5 * sums)

    least = Variable(constant(float("inf"), FLOAT64))
    with loop(len(widths)) as number, when((across := pick(number, widths)) <= vectors_at_once):
        rows = even_size(m, pick(number, heights))
        ways, down, along = _ways(format, rows * across, kc), real(ceil_div(m, rows)), ceil_div(vectors, across)
        each = tile_cycles(rows, across, ways)
        cycles = down * along * each
        if not has_quick_masks(isa):  # Then a thin product gets an exact kernel, whose last tiles are smaller.
            cycles += down * (masking + tile_cycles(rows, first_and_last(vectors, across)[1], ways) - each)
            cycles += maximum(along - 1, 0) * (tile_cycles(first_and_last(m, rows)[1], across, ways) - each)
            # Of two tiles that are nearly as good, the lower writes fewer long rows of C side by side.
            cycles *= 1 + select((k <= SHALLOW) & (m > 64) & (shape.n > 64), 0.005 * rows, 0)
        with when((cycles < least) | ((cycles == least) & (rows < variant.rows))):
            least.set(cycles)
            variant.update(rows=rows, across=across)
    return least


def _uses_of_b(shape: Shape) -> Any:
    return select(shape.b.step == 0, shape.count, 1)


def _overlapped(arithmetic: Value, memory: Value) -> Any:
    return arithmetic + memory - 0.7 * minimum(arithmetic, memory)


def _chunk(format: Format, kc: Value, steps: Number) -> Number:
    """Integers need no chunks to stay accurate, and a float16 C could not hold the sums between them."""
    return kc if format is FLOAT16 or format.integer else steps


def _distance_ahead(format: Format, shape: Shape, tuned: Tuning, kc: Value, whole_b: Value, is_short: Value) -> Any:
    """The bytes from a load of a streamed B to its prefetch, or 0 for none."""
    in_later_product = shape.b.step * ceil_div(2048, maximum(shape.k * shape.n * format.size, 1))
    # With one row of A the loads follow so closely that the hardware does better by itself.
    along_rows = select(shape.m == 1, 0, select(shape.m == 2, 512, 1024))
    along_rows = select(shape.m > tuned.few_rows, tuned.bytes_ahead, along_rows)
    return select(whole_b, in_later_product, select(is_short, kc * shape.b.row_step, along_rows))


def _estimate_rows(
    format: Format, isa: InstructionSet, shape: Shape, tuned: Tuning, loads: Value, method: Method
) -> None:
    variant, size, m, k, n, l2_bytes = method.variant, format.size, shape.m, shape.k, shape.n, tuned.l2_bytes
    lanes = constant(narrower := isa.vector_bytes // format.direct_sum_size)
    while (narrower := narrower // 2) * format.direct_sum_size >= 16:
        lanes = select(narrower >= n * format.parts, narrower, lanes)
    variant.lanes = lanes
    _choose_blocks_of_b(format, shape, tuned, loads, method)
    arithmetic, loads, kc = _choose_tile(format, isa, shape, method), variant.loads, method.kc

    a_memory, b_memory = memory_cycles(format, shape, l2_bytes)
    memory, whole_b = a_memory + b_memory, (kc >= k) & (method.most_columns >= n)
    order = order_of(shape.b.column_step, shape.b.row_step, size)
    packing = packing_cycles(order, size, round_up(n, lanes // format.parts), k) + 100
    streams, next_slice = loads == Loads.STREAMED, kc * shape.b.row_step
    is_short = (next_slice > 0) & (next_slice <= _SHORT_SLICE)
    by_slices = streams & is_short & (kc < k) & (m <= 64) & (memory > 0) & (tuned.prefetches_slices != 0)
    # A product is crowded if it has more runs of memory than the hardware follows.
    is_one_run = (loads == Loads.TRANSPOSED) & (shape.b.column_step == k * size)
    runs = select(by_slices | is_one_run, 1, kc) + select(k <= kc, m, 0)
    is_crowded = ~whole_b & ((runs > _most_streams(shape, tuned)) | ((k <= kc) & (runs > _MOST_RUNS_WITH_C)))
    if_packed = _overlapped(arithmetic, a_memory) + b_memory + packing / _uses_of_b(shape)
    cycles = select(loads == Loads.PACKED, if_packed, _overlapped(arithmetic, memory) + select(is_crowded, memory, 0))
    # Each row of a large column-major A is spread over more pages and lines than stay near.
    down, across = abs(shape.a.row_step), abs(shape.a.column_step)
    is_spread = (across > down) & (down > 0) & (kc > SHALLOW) & (real(m) * kc * size > l2_bytes // 2)
    method.cycles = cycles + select(is_spread, real(m) * k, 0)

    ways, ahead = _ways(format, variant.rows * variant.across, kc), _rows_ahead(format, shape, l2_bytes)
    is_short &= by_slices | (b_memory > 0)
    in_one_run = select(is_one_run & (b_memory > 0), run_ahead(isa), 0)
    method.ahead = select(streams, _distance_ahead(format, shape, tuned, kc, whole_b, is_short), in_one_run)
    variant.update(ways=ways, prefetches_a=select(by_slices, Ahead.SLICE, ahead), prefetches_b=method.ahead != 0)
    is_large = real(m) * n * size > 8 * l2_bytes
    variant.prefetches_c = (tuned.prefetches_c != 0) & is_large & (k <= SHALLOW) & (minimum(m, n) <= 64)
    variant.unroll = select(streams & (m <= 2) & (ways == 1), 8, 1)  # With more ways it would reorder the sums.
    method.update(chunk=_chunk(format, kc, CHUNK * ways))
    # A streamed B is best read in whole rows, each by one thread.
    method.shortest_piece = select(streams, maximum(64 * m, 128), maximum(3 * maximum(m, n), 256))


def _estimate_dots(format: Format, isa: InstructionSet, shape: Shape, tuned: Tuning, method: Method) -> None:
    size, m, k, n, lanes = format.size, shape.m, shape.k, shape.n, isa.vector_bytes // format.direct_sum_size
    elements, usual, l2_bytes = lanes // format.parts, most_accumulators(format, isa) * 2 // 3, tuned.l2_bytes
    most, widest = constant(usual), 4 if usual >= 16 else 2
    if _is_avx2_float(format, isa):  # Twelve sums, three columns of B and a row of A fill the registers.
        most, widest = select(n > 2, 12, most), 3
    across = even_size(n, widest)
    rows = even_size(m, minimum(most // across, select(k > 4 * elements, 4, 16)))  # Long rows are streams of memory.
    ways, sums = select(k < 4 * elements, 1, maximum(4 // (rows * across), 1)), rows * across * format.parts
    kc = even_size(k, l2_bytes // 4 // (n * size), elements)
    reading = (rows + across) * select(kc * n * size < _L1_BYTES, 1, 1.5)
    if _is_avx2_float(format, isa):  # Its loads are half as long, and the last tile of an exact kernel may be narrower.
        reading = (rows + n / ceil_div(n, across)) * select(kc * n * size < _L1_BYTES, 1, 1.25)
    step = maximum(sums / 2, reading, 4 / ways)
    cycles = real(ceil_div(m, rows)) * ceil_div(n, across) * (ceil_div(k, elements) * step + 10 + 1.5 * sums)
    packs = shape.b.row_step != size
    cycles += select(packs, packing_cycles(constant(Order.SCATTERED), size, n, k) / _uses_of_b(shape), 0)
    a_memory, b_memory = memory_cycles(format, shape, l2_bytes)

    method.update(cycles=_overlapped(cycles, a_memory + b_memory), kc=kc, most_columns=n)
    method.update(chunk=_chunk(format, kc, select(n > 1, tuned.dots_chunk, 64) * elements * ways))
    method.shortest_piece = maximum(3 * maximum(m, n), _DOTS_RUN_BYTES // size)
    method.variant.update(dots=1, lanes=lanes, rows=rows, across=across, ways=ways, unroll=1)
    method.variant.update(
        loads=select(packs, Loads.PACKED, Loads.IN_PLACE), prefetches_a=_rows_ahead(format, shape, l2_bytes)
    )
