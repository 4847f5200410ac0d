"""Plan the packed method: its tile, its blocks and its cost, and then the kernels that it needs."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.cost_model import Method, Outline, memory_cycles, packing_cycles, real
from tilewright.backends.cpu.counting import even_size, first_and_last, round_up
from tilewright.backends.cpu.formats import FLOAT16, FLOAT64, INT16, Format
from tilewright.backends.cpu.grid import share_out
from tilewright.backends.cpu.kernels import Family, Request, Variant
from tilewright.backends.cpu.packed import classical, guard, mirror, paired, panel_statistics
from tilewright.backends.cpu.packed.conversion import pack_converted, pack_whole_numbers
from tilewright.backends.cpu.packed.driver import multiply_region
from tilewright.backends.cpu.packed.survey import take_survey
from tilewright.backends.cpu.packed.update import update
from tilewright.backends.cpu.packing import pack
from tilewright.backends.cpu.plans import Algorithm, PackedPlan
from tilewright.backends.cpu.records import Shape, sign_of
from tilewright.backends.cpu.tiles import Content, Order, Panel, Tile, covering_sides, order_of
from tilewright.jit import Value, maximum, minimum, quickly_compiled, select, when
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.settings import ARITHMETICS

_LEAST_PAIRED_DEPTH, _LEAST_PAIRED_SIDE = 240, 128  # below these the guard costs more than pairing saves
_HEADER_BYTES_A_ROW = 384  # at the most: a row's share of its panel's statistics

# What may keep the paired kernel from a product, whatever its data, in the order of the bits of `why_unpaired`.
UNPAIRED = (
    "the arithmetic is classical",
    "only floating-point products are paired",
    "pairing is not known to pay on this CPU with {isa}",
    f"pairing pays from {_LEAST_PAIRED_SIDE} rows and columns and a depth of {_LEAST_PAIRED_DEPTH}",
)


class Terms(IntEnum):
    """How the micro-kernel takes the terms of a sum."""

    CLASSICAL = 0
    PAIRED = 1
    WHOLE = 2  # as 16-bit integers, from floats


def tile_of(format: Format, isa: InstructionSet, terms: int) -> Tile:
    """An instruction set that cannot pair has only its classical tile."""
    format = INT16 if terms == Terms.WHOLE else format
    content = _content(format, isa)
    special = tuning.FOLDED_TILES if content.fold > 1 else tuning.PAIRED_TILES if terms == Terms.PAIRED else {}
    mr, vectors = special.get(isa.name, tuning.CLASSICAL_TILES[isa.name])
    return Tile(isa, format.sum_size, mr, vectors * isa.vector_bytes // format.sum_size, content)


def _tiles(format: Format, isa: InstructionSet, is_whole: bool) -> list[Tile]:
    """The one that pairs, and the one that does not."""
    return [tile_of(format, isa, Terms.WHOLE if is_whole else terms) for terms in (Terms.PAIRED, Terms.CLASSICAL)]


def _output(format: Format, terms: int, widens: int) -> Format:
    """A staging buffer holds sums that have not been rounded to the format."""
    return format if not widens else FLOAT64 if terms == Terms.WHOLE else format.exact


def _content(format: Format, isa: InstructionSet) -> Content:
    if not format.integer:
        return Content.HALF if format is FLOAT16 else Content.FLOAT
    if format.size > 2 or isa.architecture != "x86_64":
        return Content.INTEGER
    return Content.QUADS if format.size == 1 and "avx512vnni" in isa.features else Content.PAIRS


@quickly_compiled
def estimate(
    format: Format, isa: InstructionSet, is_whole: bool, request: Request, shape: Shape, method: Method
) -> None:
    """BLIS's way, with both operands packed. A complex row or column counts as two real lines."""
    tiles = _tiles(format, isa, is_whole)
    tuned, parts, size = request.tuning, format.parts, tiles[0].size
    m, k, n = shape.m * parts, shape.k, shape.n * parts
    is_small = (k < _LEAST_PAIRED_DEPTH) | (minimum(m, n) < _LEAST_PAIRED_SIDE)
    reasons: tuple[Value | bool, ...] = (
        request.settings.arithmetic == ARITHMETICS.index("classical"),
        format.integer or is_whole,
        tuned.pairing == 0,
        is_small,
    )
    why_unpaired = sum(select(applies, 1 << bit, 0) for bit, applies in enumerate(reasons))
    pairs = why_unpaired == 0
    mr, nr = (select(pairs, *(getattr(tile, side) for tile in tiles)) for side in ("mr", "nr"))
    lanes, fold = tiles[0].vectors.lanes, tiles[0].content.fold

    # B's block must hold four panels: it takes that many tiles to prefetch the next panel of A.
    room = tuned.block_bytes // size
    depth = minimum(tuned.depth, maximum(room // (4 * nr), classical.CHUNK))
    kc = even_size(k, depth * fold, paired.ROUND * fold)

    entries = real(round_up(m, mr // 2)) * round_up(n, lanes)
    cycles = entries * (k / fold / select(pairs, 2.5, 2) / lanes + 170 / (mr * nr)) + 500
    cycles += select(pairs, 0.35 * (m + n) * k, 0)  # for the guard to examine the panels
    a_order, b_order = orders(format, shape)
    for order, lines in ((a_order, round_up(m, mr) // parts), (b_order, round_up(n, nr) // parts)):
        cycles += packing_cycles(order, format.size, lines, k) * (1 if format.part_size == size else 2)
    a_memory, b_memory = memory_cycles(format, shape, tuned.l2_bytes)  # Packing hides none of it.
    cycles += a_memory * select(a_order == Order.COLUMNS, 2, 1) + b_memory

    method.clear().update(algorithm=Algorithm.PACKED, cycles=cycles, why_unpaired=why_unpaired)
    method.update(mr=mr // parts, nr=nr // parts, kc=kc, chunk=maximum(k, 1), most_columns=room * fold // kc // parts)
    method.shortest_piece = maximum(3 * maximum(shape.m, shape.n), select(pairs, 1024, 256))


@quickly_compiled
def lay_out(
    format: Format,
    isa: InstructionSet,
    is_whole: bool,
    request: Request,
    outline: Outline,
    whole: Shape,
    method: Method,
    threads: Value,
    plan: PackedPlan,
) -> None:
    """Fill in the plan. If the outline is only a staged block of the product, the edges are those of the `whole`."""
    shape, grid, parts, pairs = outline.shape, plan.grid, format.parts, method.why_unpaired == 0
    paired_tile, tile = _tiles(format, isa, is_whole)
    terms = Terms.WHOLE if is_whole else select(pairs, Terms.PAIRED, Terms.CLASSICAL)
    mr, nr, steps = method.mr * parts, method.nr * parts, method.kc // tile.content.fold
    most_rows = request.tuning.packed_a_bytes // (steps * tile.size + _HEADER_BYTES_A_ROW) // parts
    share_out(format, outline, method, most_rows, threads, grid)

    widens = (grid.is_staged != 0) & (is_whole or format is not format.exact)
    c_order = select(widens, Order.ROWS, shape.c.order(format.size))
    grid.launch.task = TASK.find(request, terms, widens, c_order)
    plan.update(update_tile=UPDATE.find(request, terms, widens, c_order), why_unpaired=method.why_unpaired)
    with when(pairs):
        grid.launch.prologue = SURVEY.find(request)
    plan.update(whole_rows=whole.m, whole_columns=whole.n)
    pairing, corners = select(pairs, request.tuning.pairing, 0), iter(("whole", "right", "bottom", "corner"))
    for rows in first_and_last(whole.m * parts, mr):
        for columns in first_and_last(whole.n * parts, nr):
            sides = covering_sides(mr, tile.vectors.lanes, rows, columns)
            plan.kernels.update(**{next(corners): MICRO_KERNEL.find(request, terms, pairing, *sides)})

    a_order, b_order = orders(format, shape)
    for is_b, packing, order, width, conjugates in (
        (False, plan.a, a_order, mr, outline.conjugates_a),
        (True, plan.b, b_order, nr, outline.conjugates_b),
    ):
        header = select(pairs, panel_statistics.header_bytes(paired_tile.b if is_b else paired_tile.a), CACHE_LINE)
        packing.update(copy=PACK.find(request, terms, is_b, order), imaginary_sign=sign_of(conjugates))
        packing.update(header=header, panel_step=header + round_up(steps * width * tile.size, CACHE_LINE))
    # Neighbouring rows of a column-major A share cache lines and pages, so more of them are packed together.
    plan.rows_at_once = select(a_order == Order.ROWS, method.mr, 256 // tile.size)
    plan.b.start = mr * nr * tile.size  # after the tile that the micro-kernel stores
    plan.a.start = plan.b.start + grid.nc // method.nr * plan.b.panel_step
    packed_rows = select(grid.region_columns > grid.nc, grid.region_rows, plan.rows_at_once)
    grid.workspace = plan.a.start + packed_rows // method.mr * plan.a.panel_step


def orders(format: Format, shape: Shape) -> tuple[Value, Value]:
    """How the lines of A and of B lie: those are the rows of A, and the columns of B."""
    return shape.a.order(format.size), order_of(shape.b.column_step, shape.b.row_step, format.size)


@Family
def TASK(format: Format, isa: InstructionSet, terms: int, widens: int, order: int) -> Variant:
    return multiply_region, tile_of(format, isa, terms), _output(format, terms, widens), Order(order)


@Family
def UPDATE(format: Format, isa: InstructionSet, terms: int, widens: int, order: int) -> Variant:
    return update, tile_of(format, isa, terms), _output(format, terms, widens), Order(order)


@Family
def MICRO_KERNEL(format: Format, isa: InstructionSet, terms: int, pairing: int, mr: int, nr: int) -> Variant:
    tile = tile_of(format, isa, terms)
    part = tile.covering(mr, nr)
    if not pairing:
        return classical.multiply_panels, tile, part
    return guard.multiply_guarded, tile, part, tuning.PAIRINGS[pairing]


@Family
def SURVEY(format: Format, isa: InstructionSet) -> Variant:
    return take_survey, tile_of(format, isa, Terms.PAIRED), format


@Family
def PACK(format: Format, isa: InstructionSet, terms: int, is_b: int, order: int) -> Variant:
    tile = tile_of(format, isa, terms)
    panel = tile.b if is_b else tile.a
    if terms == Terms.WHOLE:
        return pack_whole_numbers, panel, format, Order(order)
    if format.part_size < format.sum_size:
        return pack_converted, panel, format, Order(order)
    if format.kind == "c":  # Moving each complex number as one element puts its parts into neighbouring lines.
        panel = Panel(isa, format.size, panel.width // 2, Content.INTEGER)
    return pack, panel, Order(order)


@Family
def MIRROR(format: Format, isa: InstructionSet) -> Variant:
    return mirror.mirror_upper_triangle, Panel(isa, format.size, mirror.STRIP, Content.INTEGER)


def every_kernel(format: Format, isa: InstructionSet, pairing: int) -> Iterator[tuple[Any, ...]]:
    """Each family and numbers that `lay_out` can ask for on a CPU with this pairing, unless `is_whole`."""
    yield (MIRROR,)
    for each in {0, 0 if format.integer else pairing}:
        terms = Terms.PAIRED if each else Terms.CLASSICAL
        tile = tile_of(format, isa, terms)
        if each:
            yield (SURVEY,)
        outputs = [(0, Order.ROWS), *[(0, Order.COLUMNS)] * (format.size == format.sum_size)]
        for widens, order in outputs + [(1, Order.ROWS)] * (format is not format.exact):
            yield TASK, terms, widens, order
            yield UPDATE, terms, widens, order
        for mr in (tile.mr // 2, tile.mr):
            yield from ((MICRO_KERNEL, terms, each, mr, nr + tile.vectors.lanes) for nr in tile.b.vector_offsets)
        yield from ((PACK, terms, is_b, order) for is_b in (0, 1) for order in Order)
