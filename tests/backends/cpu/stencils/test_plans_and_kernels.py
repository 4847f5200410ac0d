"""Plans leave room for their seams and use the threads, and kernels compile for CPUs other than this one."""

import itertools
import math

import numpy as np
import pytest
from targets import LISTABLE

from tilewright.backends.cpu.stencils import plan
from tilewright.backends.cpu.stencils.access import Spacing
from tilewright.backends.cpu.stencils.kernel import Kernel, update_box
from tilewright.machine.instruction_sets import INSTRUCTION_SETS
from tilewright.stencils.tracing import trace

SHAPES = (1, 1, 2**33), (8192, 1, 8192), (512, 512, 512), (3, 1, 10**7), (10**7, 1, 3), (4, 3000, 3000)


@pytest.mark.parametrize("shape", SHAPES)
def test_large_grids_get_a_zone_for_each_thread_that_outlasts_a_pass(shape):
    for threads, radius in itertools.product((1, 2, 7, 128), (0, 1, 4, 50)):
        problem = plan.StencilProblem(shape, tuple(radius * (side > 1) for side in shape), 16, 64, 8, threads, 2**20)
        chosen = plan.evolution_plan(problem, 50, plan.TUNING)
        assert math.prod(chosen.zones) >= chosen.threads == threads
        for side, zones, skew, grain in zip(shape, chosen.zones, chosen.skew, (1, 1, 16), strict=True):
            assert zones == 1 or side // zones - grain >= 2 * (chosen.depth - 1) * skew


@pytest.mark.parametrize("isa", sorted(LISTABLE))
def test_a_kernel_uses_the_vectors_of_each_instruction_set(isa):
    register = {"neon": ".4s", "avx2": "ymm", "avx512": "zmm"}[isa]

    def function(arguments):
        new, old = arguments
        new[0, 0] = old[-1, 0] + old[0, 1]
        return new[0, 0]

    form = trace(function, dict.fromkeys(("new", "old"), np.dtype("f")), ("interior", "reflect"), 0.0).form
    kernel = Kernel(form, INSTRUCTION_SETS[isa], (0, 1), (Spacing.DENSE,) * 2, evolving=True, looks_ahead=True)
    assert any("add" in line and register in line for line in update_box.assembly(kernel).splitlines())
