"""The OpenCL C that kernels for products and for stencils share."""

from collections.abc import Iterable

STORED = {"bool": "uchar", "float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": sign + name
    for sign in ("", "u")
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))
}
# N elements of type T, anywhere in global memory. PoCL's vload and vstore go piece by piece, at half a cast's speed.
HEADER = """#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef __clang__
#define AT(T, N, p) (((global struct __attribute__((packed, may_alias)) { T##N lanes; } *)(p))->lanes)
#define LOAD(T, N, p) AT(T, N, p)
#define STORE(T, N, p, v) AT(T, N, p) = v
#else
#define LOAD(T, N, p) vload##N(0, p)
#define STORE(T, N, p, v) vstore##N(v, 0, p)
#endif
"""


def geometry(names: Iterable[str]) -> tuple[str, str]:
    """A structure of `long`, and a statement that unpacks one called `geometry`. Each argument costs 8 us to set."""
    names = list(names)
    unpacked = ", ".join(f"{name} = geometry.{name}" for name in names)
    return f"typedef struct {{ long {', '.join(names)}; }} Geometry;", f"const long {unpacked};"
