"""Generated kernels compile for real GPUs, which needs none."""

import re

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tilewright.backends.cuda.stencils import launch, plan
from tilewright.backends.expression import ARITHMETIC, EXACT, LIBRARY, Apply, Constant, Form, Load

ZERO = Constant("0.0", "float64")
BINARY = "add subtract multiply divide minimum maximum copysign fmod power hypot arctan2".split()

pytestmark = pytest.mark.parametrize("capability", [80, 90])


def build(form, shape, strides, capability):
    planned = plan.plan(form, shape, [strides] * (len(form.inputs) + len(form.outputs)))
    kernel = launch.kernel(form, planned)
    signature = {parameter.name: parameter.annotation for parameter in kernel.params}
    options = launch.OPTIONS | {"num_warps": planned.tile.warps}
    return triton.compile(ASTSource(kernel, signature), GPUTarget("cuda", capability, 32), options).asm["ptx"]


def test_rows_share_their_loads_and_nothing_is_fused_or_approximated(capability):
    loads = [Load(0, offsets, "float32") for offsets in [(-1, 0), (1, 0), (0, 0)]]
    steps = [("multiply", (0, 1)), ("add", (3, 2)), ("divide", (4, 0)), ("sqrt", (5,))]
    nodes = (*loads, *(Apply(*step, "float32") for step in steps))
    form = Form(nodes, ("float32",), (6,), (), 0, ("reflect", "interior"), ZERO)
    ptx = build(form, (4096, 4096), (4096, 1), capability)
    rows, columns = plan.TILES[2].points
    assert ptx.count("ld.global") == (rows + 2) * columns
    assert not re.search(r"fma\.|\.approx|\.full|\.ftz|\.local", ptx)


def test_every_function_and_reduction_with_wide_indices(capability):
    nodes = [Load(0, (1, 0, 0), "float32"), Load(1, (0, -9, 1), "float64")]
    for operand, dtype in enumerate(("float32", "float64")):
        nodes += [Apply(name, (operand,) * (1 + (name in BINARY)), dtype) for name in (*ARITHMETIC, *EXACT, *LIBRARY)]
    reductions = tuple((kind, place) for kind in ("sum", "max", "min") for place in (0, 1))
    modes = ("constant", "mirror", "wrap")
    form = Form(tuple(nodes), ("float32", "float64"), tuple(range(2, len(nodes))), reductions, 0, modes, ZERO)
    ptx = build(form, (1, 1, 64), (2**33, 2**32, 2), capability)
    assert ptx.count("st.global") == len(form.outputs) + len(reductions)
    assert "atom." not in ptx
