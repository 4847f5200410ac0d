"""Each kernel compiles for each GPU in the table, which needs no GPU."""

import re

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tilewright.backends.cuda import kernels, launch, plan

MATRIX = ("*fp32", "i32", "i32", "i32", "i32")
SHARED_MEMORY = {(8, 0): 163 * 1024, (9, 0): 227 * 1024}
TENSOR_CORE = {(8, 0): "mma.sync", (9, 0): "wgmma.mma_async"}

pytestmark = pytest.mark.parametrize("capability", plan.TILINGS, ids="sm_{0[0]}{0[1]}".format)


def build(kernel, capability, arguments, **keywords):
    """`keywords` are the constants and options that a launch would pass."""
    constants = {name: keywords.pop(name) for name in kernel.arg_names if name in keywords}
    signature = dict(zip(kernel.arg_names, [*arguments, *["constexpr"] * len(constants)], strict=True))
    target = GPUTarget("cuda", 10 * capability[0] + capability[1], 32)
    compiled = triton.compile(ASTSource(kernel, signature, constants), target, keywords | launch.OPTIONS)
    assert compiled.metadata.shared <= SHARED_MEMORY[capability]
    return compiled.asm


def test_survey_sums_in_enough_lanes_for_the_guards_slack(capability):
    assert build(kernels.survey, capability, [MATRIX, MATRIX, "*fp32"], a_tile=launch.ALONG, b_tile=launch.ACROSS)
    assert min(launch.ALONG[1], launch.ACROSS[1]) >= 64


def test_pack_rounds_to_nearest_and_keeps_subnormals(capability):
    tiling = plan.TILINGS[capability]
    constants = {"width": tiling.width, "kc": tiling.kc, "num_warps": tiling.warps}
    ptx = build(kernels.pack, capability, [MATRIX, "*fp32", "*fp16"], **constants)["ptx"]
    assert set(re.findall(r"cvt\.(\S+)\.f16(?:x2)?\.f32", ptx)) == {"rn"}


@pytest.mark.parametrize("symmetric", [False, True])
def test_multiply_uses_tensor_cores_and_adds_the_leading_term_outside_them(capability, symmetric):
    tiling = plan.TILINGS[capability]
    panels = [f"tensordesc<fp16[{tiling.width},{tiling.kc}]>", "*fp32"]
    constants = {"width": tiling.width, "band": tiling.band, "symmetric": symmetric}
    arguments = [*panels, *panels, MATRIX, "fp32", "fp32", "i32"]
    code = build(kernels.multiply, capability, arguments, **constants, num_warps=tiling.warps, num_stages=tiling.stages)
    assert TENSOR_CORE[capability] in code["ptx"]
    loop = code["ttgir"].partition("scf.for")[2].rpartition("scf.yield")[0]
    last_dot = list(re.finditer(r"(tt\.dot|ttng\.warp_group_dot) ", loop))[-1]
    assert "arith.addf" in loop[last_dot.end() :].partition("scf.yield")[0]
