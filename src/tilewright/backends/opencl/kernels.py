"""OpenCL C for c = alpha * a @ b + beta * c, written for a dtype and a tile. Shapes and strides are arguments.

Every kernel takes three stacks of matrices, each as a pointer, an offset and three signed 64-bit strides. Python's
loops unroll the tile, so that each accumulator is a variable, which any compiler can keep in a register.
"""

import functools
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from tilewright.backends.opencl import dialect
from tilewright.backends.opencl.dialect import STORED
from tilewright.backends.opencl.plan import Dots, Packed, Rows, Shared, Tile

# No accumulator takes more terms than this before it is added to a total, which keeps the error at a BLAS's level.
RUN = 256
_STEPS = ("offset", "stack", "row", "column")


def _kernel(head: str, stacks: dict[str, str], sizes: str, others: str = "") -> str:
    """A kernel up to its body. `stacks` has the type of each one's elements."""
    structure, unpacking = dialect.geometry([*(f"{x}_{step}" for x in stacks for step in _STEPS), *sizes.split()])
    pointers = ", ".join(f"global {element} *{x}" for x, element in stacks.items())
    return f"{structure}\nkernel {head}({pointers}, Geometry geometry{others})\n{{\n    {unpacking}"


@functools.cache
def product(dtype: str, tile: Tile) -> str:
    bodies: dict[type, Callable[[Any], str]] = {Dots: _dots, Rows: _rows, Packed: _packed, Shared: _shared}
    head = f"__attribute__((reqd_work_group_size({tile.group}, 1, 1))) void product"
    stacks, real, lanes = {"a": "const real", "b": "const real", "c": "real"}, STORED[dtype], tile.lanes
    return f"""{dialect.HEADER}
typedef {real} real;
typedef {real}{lanes} vec;
#define FETCH(from) LOAD({real}, {lanes}, from)
#define PUT(value, to) STORE({real}, {lanes}, to, value)
#define GATHER(from, step) (vec)({", ".join(f"(from)[{lane} * step]" for lane in range(lanes))})
#define UPDATED(sum, old, scale) (scale == 0 ? alpha * (sum) : alpha * (sum) + scale * (old))

{_kernel(head, stacks, "count m n k rows columns", f", {real}2 factors")}
    const real alpha = factors.x, beta = factors.y;{bodies[type(tile)](tile)}}}
"""


@functools.cache
def conversion(source: str, target: str) -> str:
    """A kernel that copies one stack to another, with a work-item for each element."""
    return f"""{dialect.HEADER}
{_kernel("void convert", {"a": f"const {STORED[source]}", "c": STORED[target]}, "count m n")}
    const long id = get_global_id(0), j = id % n, i = id / n % m, matrix = id / n / m;
    if (matrix < count)
        c[c_offset + matrix * c_stack + i * c_row + j * c_column] =
            a[a_offset + matrix * a_stack + i * a_row + j * a_column]{" != 0" if target == "bool" else ""};
}}
"""


def _lines(depth: int, lines: Iterable[str]) -> str:
    """Statements that stand at this depth of indentation, where the template has already indented the first."""
    return textwrap.indent("\n".join(lines), "    " * depth).lstrip()


def _locate(index: str) -> str:
    """Move the pointers to the block of C with this index, which has `height` rows and `width` columns."""
    return f"""const long across = (n + columns - 1) / columns, down = (m + rows - 1) / rows, line = {index} / across;
    const long matrix = line / down, top = line % down * rows, left = {index} % across * columns;
    const long height = min(rows, m - top), width = min(columns, n - left);
    a += a_offset + matrix * a_stack + top * a_row;
    b += b_offset + matrix * b_stack + left * b_column;
    c += c_offset + matrix * c_stack + top * c_row + left * c_column;"""


def _dots(tile: Dots) -> str:
    lanes = tile.lanes
    terms = [f"sum.s{lane:x}" for lane in range(lanes)]
    while len(terms) > 1:
        terms = [f"({x} + {y})" for x, y in zip(terms[::2], terms[1::2], strict=True)]
    return f"""
    const long id = get_global_id(0);
    if (id >= count * m * n) return;
    const long line = id / n, j = id - line * n, matrix = line / m, i = line - matrix * m;
    a += a_offset + matrix * a_stack + i * a_row;
    b += b_offset + matrix * b_stack + j * b_column;
    c += c_offset + matrix * c_stack + i * c_row + j * c_column;
    real total = 0, rest = 0;
    long p = 0;
    while (p + {lanes} <= k) {{
        vec sum = 0;
        for (const long stop = min(p + {RUN * lanes}, k - {lanes - 1}); p < stop; p += {lanes}) {{
            const vec x = a_column == 1 ? FETCH(a + p) : GATHER(a + p * a_column, a_column);
            const vec y = b_row == 1 ? FETCH(b + p) : GATHER(b + p * b_row, b_row);
            sum += x * y;
        }}
        total += {terms[0]};
    }}
    for (; p < k; p++) rest += a[p * a_column] * b[p * b_row];
    *c = UPDATED(total + rest, *c, beta);
"""


def _rows(tile: Rows) -> str:
    """B is read once, in the order of its memory, several rows side by side."""
    lanes, together = tile.lanes, range(tile.kc)
    return f"""
    local vec sums[{tile.vectors}];
    {_locate("(long) get_group_id(0)")}
    const int whole = b_column == 1 ? width / {lanes} : 0;
    for (long start = 0; start < k; start += {RUN}) {{
        const long stop = min(start + {RUN}, k);
        const real scale = start == 0 ? beta : 1;
        for (int j = 0; j < whole; j++) sums[j] = 0;
        long p = start;
        for (; p + {tile.kc} <= stop; p += {tile.kc}) {{
            const real {", ".join(f"x{r} = a[(p + {r}) * a_column]" for r in together)};
            for (int j = 0; j < whole; j++)
                sums[j] += {" + ".join(f"x{r} * FETCH(b + (p + {r}) * b_row + j * {lanes})" for r in together)};
        }}
        for (; p < stop; p++)
            for (int j = 0; j < whole; j++) sums[j] += a[p * a_column] * FETCH(b + p * b_row + j * {lanes});
        for (int j = 0; j < width; j++) {{
            real sum = j < whole * {lanes} ? ((local real *) sums)[j] : 0;
            if (j >= whole * {lanes})
                for (p = start; p < stop; p++) sum += a[p * a_column] * b[p * b_row + j * b_column];
            c[j * c_column] = UPDATED(sum, c[j * c_column], scale);
        }}
    }}
"""


def _sums(tile: Packed | Shared) -> list[tuple[int, int, str]]:
    """The row, the vector and the name of each accumulator."""
    return [(i, j, f"sum{i}_{j}") for i in range(tile.mr) for j in range(tile.vectors)]


def _packed(tile: Packed) -> str:
    """BLIS's loops. The panels of B stay in the second-level cache, and a strip of A in the first."""
    lanes, mr, nr, kc, vectors, sums = tile.lanes, tile.mr, tile.nr, tile.kc, range(tile.vectors), _sums(tile)
    places = {name: f"to + {i} * c_row + {j * lanes}" for i, j, name in sums}
    return f"""
    // PoCL ignores OpenCL's own prefetch.
    #if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
    #define PREFETCH(at) __builtin_prefetch(at)
    #else
    #define PREFETCH(at) prefetch(at, 1)
    #endif
    local vec panels[{tile.panels}][{kc}][{tile.vectors}];
    local real strip[{mr}][{kc}];
    {_locate("(long) get_group_id(0)")}
    for (long start = 0; start < k; start += {kc}, a += {kc} * a_column, b += {kc} * b_row) {{
        const int depth = min(k - start, {kc}L), whole = b_column == 1 ? width / {nr} : 0;
        const real scale = start == 0 ? beta : 1;
        for (int p = 0; p < depth; p++)
            for (int q = 0; q < whole; q++) {{
                {_lines(4, (f"panels[q][p][{j}] = FETCH(b + p * b_row + q * {nr} + {j * lanes});" for j in vectors))}
            }}
        for (int j = whole * {nr}; j < (width + {nr - 1}) / {nr} * {nr}; j += {lanes}) {{
            local vec *to = &panels[j / {nr}][0][j % {nr} / {lanes}];
            global const real *from = b + j * b_column;
            if (j + {lanes} <= width)
                for (int p = 0; p < depth; p++) to[p * {tile.vectors}] = GATHER(from + p * b_row, b_column);
            else
                for (int p = 0; p < depth; p++) {{
                    to[p * {tile.vectors}] = 0;
                    for (int lane = 0; j + lane < width; lane++)
                        ((local real *) (to + p * {tile.vectors}))[lane] = from[p * b_row + lane * b_column];
                }}
        }}
        for (long i = 0; i < height; i += {mr}) {{
            for (int r = 0; r < {mr}; r++) {{
                global const real *from = a + min(i + r, height - 1) * a_row;
                int p = 0;
                if (a_column == 1)
                    for (; p + {lanes} <= depth; p += {lanes}) vstore{lanes}(FETCH(from + p), 0, strip[r] + p);
                for (; p < depth; p++) strip[r][p] = from[p * a_column];
            }}
            for (int q = 0; q * {nr} < width; q++) {{
                global real *to = c + i * c_row + q * {nr} * c_column;
                if (q < {mr} && i + {mr} + q < height)  // a row of the next strip
                    for (int p = 0; p < depth; p += {lanes}) PREFETCH(a + (i + {mr} + q) * a_row + p * a_column);
                const bool plain = c_column == 1 && i + {mr} <= height && (q + 1) * {nr} <= width;
                if (plain) {{
                    {_lines(5, (f"PREFETCH({at});" for at in places.values()))}
                }}
                vec {", ".join(f"{name} = 0" for *_, name in sums)};
                for (int p = 0; p < depth; p++) {{
                    {_lines(5, (f"const vec y{j} = panels[q][p][{j}];" for j in vectors))}
                    {_lines(5, (f"{name} += strip[{i}][p] * y{j};" for i, j, name in sums))}
                }}
                if (plain) {{
                    {_lines(5, (f"PUT(UPDATED({name}, FETCH({at}), scale), {at});" for name, at in places.items()))}
                }} else {{
                    real edge[{mr}][{nr}];
                    {_lines(5, (f"vstore{lanes}({name}, 0, edge[{i}] + {j * lanes});" for i, j, name in sums))}
                    for (int r = 0; r < min(height - i, {mr}L); r++)
                        for (int j = 0; j < min(width - q * {nr}, {nr}L); j++)
                            to[r * c_row + j * c_column] = UPDATED(edge[r][j], to[r * c_row + j * c_column], scale);
                }}
            }}
        }}
    }}
"""


def _share(x: str, length: int, edge: str, along: str, down: str, tile: Shared) -> str:
    """Copy `kc` steps of an operand to local memory, with neighbouring work-items on neighbouring elements."""
    return f"""for (int e = id; e < {length * tile.kc}; e += {tile.group}) {{
                const bool by_k = abs({down}) < abs({along});
                const int p = by_k ? e % {tile.kc} : e / {length}, r = by_k ? e / {tile.kc} : e % {length};
                {x}_shared[p][r] = r < {edge} && step + p < k ? {x}[r * {along} + (step + p) * {down}] : 0;
            }}"""


def _shared(tile: Shared) -> str:
    """A work-item's vectors lie a group's width apart, so that neighbours read neighbouring banks."""
    lanes, mr, kc, side, (rows, columns), sums = tile.lanes, tile.mr, tile.kc, tile.side, tile.block, _sums(tile)
    loads = (f"const vec y{j} = vload{lanes}(0, b_shared[p] + x + {j * side * lanes});" for j in range(tile.vectors))
    return f"""
    // The padding spreads a column over the banks.
    local real a_shared[{kc}][{rows + lanes}] __attribute__((aligned(16)));
    local real b_shared[{kc}][{columns + lanes}] __attribute__((aligned(16)));
    const int id = get_local_id(0), x = id % {side} * {lanes}, y = id / {side} * {mr};
    {_locate("(long) get_group_id(0)")}
    vec {", ".join(f"total_{name} = 0" for *_, name in sums)};
    for (long start = 0; start < k; start += {RUN}) {{
        vec {", ".join(f"{name} = 0" for *_, name in sums)};
        for (long step = start; step < min(start + {RUN}, k); step += {kc}) {{
            {_share("a", rows, "height", "a_row", "a_column", tile)}
            {_share("b", columns, "width", "b_column", "b_row", tile)}
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int p = 0; p < {kc}; p++) {{
                {_lines(4, loads)}
                {_lines(4, (f"{name} += a_shared[p][y + {i}] * y{j};" for i, j, name in sums))}
            }}
            barrier(CLK_LOCAL_MEM_FENCE);
        }}
        {_lines(2, (f"total_{name} += {name};" for *_, name in sums))}
    }}
    real totals[{mr}][{tile.vectors * lanes}];
    {_lines(1, (f"vstore{lanes}(total_{name}, 0, totals[{i}] + {j * lanes});" for i, j, name in sums))}
    for (int r = 0; r < {mr}; r++)
        for (int e = 0; e < {tile.vectors * lanes}; e++) {{
            const int i = y + r, j = x + e / {lanes} * {side * lanes} + e % {lanes};
            if (i < height && j < width)
                c[i * c_row + j * c_column] = UPDATED(totals[r][e], c[i * c_row + j * c_column], beta);
        }}
"""
