"""Float32 products on float16 tensor cores, after Ootomo and Yokota.

Call a row of A or a column of B a line. Each line is scaled by a power of two so that its largest value nearly fills
float16's range, and each value is split into two halves, x = high + low / 2^11. Then

    a . b = high_a . high_b + (high_a . low_b + low_a . high_b) / 2^11

but for a term the size of a float32 rounding: three float16 products, each some fifteen times faster than one in
float32. `survey` measures the lines for the guard, `pack` scales and splits them, and `multiply` forms the product.
docs/gpu.md derives the error bound.
"""

import triton
import triton.language as tl

from tilewright.backends.cuda import guard

# Kernels can read only those globals that are marked constant.
TOP_BINADE = tl.constexpr(guard.TOP_BINADE)
LOW_SCALE = tl.constexpr(guard.LOW_SCALE)
SMALLEST_LINE = tl.constexpr(guard.SMALLEST_LINE)
LARGEST_LINE = tl.constexpr(guard.LARGEST_LINE)
TAIL_BITS = tl.constexpr(guard.TAIL_BITS)
MAGNITUDE_BITS = tl.constexpr(0x7FFFFFFF)
EXPONENT_BITS = tl.constexpr(0x7F800000)
INFINITY = tl.constexpr(float("inf"))


@triton.jit
def span(block: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """The indices in one block, wide enough for arrays of more than 2^31 elements."""
    return tl.cast(block, tl.int64) * size + tl.arange(0, size)


@triton.jit
def locate(matrix: tl.tuple, i: tl.tensor, j: tl.tensor) -> tl.tuple:
    """The addresses of matrix[i, j], and which exist. A matrix is (data, rows, columns, row stride, column stride)."""
    data, rows, columns, row_stride, column_stride = matrix
    return data + i * row_stride + j * column_stride, (i < rows) & (j < columns)


@triton.jit
def load_tile(matrix: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    addresses, inside = locate(matrix, rows[:, None], columns[None, :])
    return tl.load(addresses, inside, other=0.0)


@triton.jit
def survey_lines(lines: tl.tuple, group: tl.tensor, scales: tl.tensor, worst: tl.tensor, tile: tl.constexpr) -> None:
    """Find the scales of one group of lines, and raise `worst` to their peak and spread (see `guard.Survey`)."""
    width: tl.constexpr = tile[0]
    depth: tl.constexpr = tile[1]
    count, k = lines[1], lines[2]
    i = span(group, width)
    largest = tl.zeros((width, depth), tl.float32)
    magnitudes = tl.zeros((width, depth), tl.float32)
    roots = tl.zeros((width, depth), tl.float32)
    bits = tl.zeros((width, depth), tl.int32)
    for block in tl.range(tl.cdiv(k, depth), num_stages=tile[2]):
        x = tl.abs(load_tile(lines, i, span(block, depth)))
        largest = tl.maximum(largest, x)
        magnitudes += x
        roots += tl.sqrt(x)
        bits |= x.to(tl.int32, bitcast=True)

    top, mean, mean_root = tl.max(largest, 1), tl.sum(magnitudes, 1) / k, tl.sum(roots, 1) / k
    in_range = (top >= SMALLEST_LINE) & (top <= LARGEST_LINE) & (mean < INFINITY)  # A NaN shows in the mean.
    usable = in_range & (tl.max(bits & TAIL_BITS, 1) != 0)
    otherwise = tl.where(tl.max(bits & MAGNITUDE_BITS, 1) == 0, 0.0, INFINITY)  # Lines of zeros are harmless.
    tl.atomic_max(worst, tl.max(tl.where(usable, top / mean, otherwise)), sem="relaxed")
    tl.atomic_max(worst + 1, tl.max(tl.where(usable, mean / (mean_root * mean_root), otherwise)), sem="relaxed")
    binade = (top.to(tl.int32, bitcast=True) & EXPONENT_BITS).to(tl.float32, bitcast=True)
    tl.store(scales + i, tl.where(usable, binade * (1 / TOP_BINADE), 1.0), i < count)


@triton.jit
def survey(a: tl.tuple, b: tl.tuple, report: tl.tensor, a_tile: tl.constexpr, b_tile: tl.constexpr) -> None:
    """Fill a zeroed `report` with b's peak and spread, then a's, then b's scales, then a's.

    b's programs start first because its lines usually run across memory, where there are fewer and longer ones.
    """
    b_groups = tl.cdiv(b[1], b_tile[0])
    if tl.program_id(0) < b_groups:
        survey_lines(b, tl.program_id(0), report + 4, report, b_tile)
    else:
        survey_lines(a, tl.program_id(0) - b_groups, report + 4 + b[1], report + 2, a_tile)


@triton.jit(do_not_specialize_on_alignment=["scales"])
def pack(lines: tl.tuple, scales: tl.tensor, packed: tl.tensor, width: tl.constexpr, kc: tl.constexpr) -> None:
    """Scale and split one block of a panel into packed[panel, block, half, width, kc], padded with zeros."""
    count, blocks = lines[1], tl.cdiv(lines[2], kc)
    i = span(tl.program_id(0) // blocks, width)
    inverse = tl.div_rn(1.0, tl.load(scales + i, i < count, other=1.0))
    x = load_tile(lines, i, span(tl.program_id(0) % blocks, kc)) * inverse[:, None]
    high = x.to(tl.float16)
    low = ((x - high.to(tl.float32)) * LOW_SCALE).to(tl.float16)
    target = packed + span(2 * tl.program_id(0), width)[:, None] * kc + tl.arange(0, kc)[None, :]
    tl.store(target, high)
    tl.store(target + width * kc, low)


@triton.jit
def tile_position(tile: tl.tensor, rows: tl.tensor, columns: tl.tensor, band: tl.constexpr) -> tl.tuple:
    """Tiles go down the columns of a band of rows, so that those in flight share their panels in the L2 cache."""
    first = tile // (band * columns) * band
    height = tl.minimum(rows - first, band)
    place = tile - first * columns
    return first + place % height, place // height


@triton.jit
def load_halves(packed: tl.tensor_descriptor, block: tl.tensor, width: tl.constexpr) -> tl.tuple:
    return packed.load([2 * block * width, 0]), packed.load([(2 * block + 1) * width, 0])


@triton.jit
def update_tile(c: tl.tuple, i: tl.tensor, j: tl.tensor, values: tl.tensor, beta: tl.tensor, wanted: tl.tensor) -> None:
    """c[i, j] = values + beta * c[i, j] where `wanted`. With beta = 0, c is not read."""
    addresses, inside = locate(c, i, j)
    if beta != 0:
        values += beta * tl.load(addresses, inside & wanted)
    tl.store(addresses, values, inside & wanted)


@triton.jit(do_not_specialize_on_alignment=["a_scales", "b_scales"])
def multiply(
    a: tl.tensor_descriptor,
    a_scales: tl.tensor,
    b: tl.tensor_descriptor,
    b_scales: tl.tensor,
    c: tl.tuple,
    alpha: tl.tensor,
    beta: tl.tensor,
    blocks: tl.tensor,
    width: tl.constexpr,
    band: tl.constexpr,
    symmetric: tl.constexpr,
) -> None:
    """One tile of c = alpha * a @ b + beta * c, held in registers while k runs over two packed panels.

    If the product is `symmetric`, its upper triangle is computed and serves for both.
    """
    m, n = c[1], c[2]
    row, column = tile_position(tl.program_id(0), tl.cdiv(m, width), tl.cdiv(n, width), band)
    if symmetric and row > column:
        return
    high = tl.zeros((width, width), tl.float32)
    low = tl.zeros((width, width), tl.float32)
    for block in range(blocks):
        a_high, a_low = load_halves(a, row * blocks + block, width)
        b_high, b_low = load_halves(b, column * blocks + block, width)
        low = tl.dot(a_high, b_low.T, low)
        low = tl.dot(a_low, b_high.T, low)
        # Tensor cores truncate, which would bias a long sum, so the leading term is added up outside them.
        # Triton moves this addition back inside unless `max_num_imprecise_acc` is set.
        high += tl.dot(a_high, b_high.T, max_num_imprecise_acc=1 << 30)

    i, j = span(row, width)[:, None], span(column, width)[None, :]
    scale = tl.load(a_scales + i, i < m) * tl.load(b_scales + j, j < n)
    result = alpha * ((high + low * (1 / LOW_SCALE)) * scale)
    update_tile(c, i, j, result, beta, i <= j if symmetric else True)
    if symmetric:
        update_tile(c, j, i, result, beta, i < j)
