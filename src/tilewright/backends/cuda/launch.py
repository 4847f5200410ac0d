"""Run the split kernels on one float32 product: survey, decide, pack, multiply."""

from typing import NamedTuple

import torch
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.backends.cuda import guard, kernels, profiling
from tilewright.backends.cuda.plan import Tiling
from tilewright.measure.events import launched
from tilewright.measure.launches import announce

# A matrix as the kernels take it: data, how many lines, their length, the stride between them and that along them.
Lines = tuple[Tensor, int, int, int, int]

# The survey's (lines, steps of k, loads in flight), for lines that run along memory and for those that run across it.
ALONG, ACROSS = (1, 1024, 1), (16, 128, 4)
# Stated because Triton's default differs between versions, and the bits should not.
OPTIONS = {"enable_fp_fusion": True}

profiling.mark_compiles(kernels.survey, kernels.pack, kernels.multiply)


def multiply(a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float, tiling: Tiling) -> bool:
    """c = alpha * a @ b + beta * c. False, with c untouched, if the guard refuses or the packed copies do not fit.

    The GPU idles from the end of the survey to the next launch, so the host does all that it can before the verdict.
    """
    rows, columns = lines_of(a, 0), lines_of(b, 1)
    (m, k), n, width = a.shape, b.shape[1], tiling.width
    symmetric = rows[1:] == columns[1:] and a.data_ptr() == b.data_ptr()
    try:
        report = survey(rows, columns, symmetric)
        packed_b = _panels(columns, tiling)
        packed_a = packed_b if symmetric else _panels(rows, tiling)
    except torch.OutOfMemoryError:
        return False
    surveys = report.read()
    announce("verdict", (admitted := guard.admits(*surveys, k), *surveys))
    if not admitted:
        return False

    _pack(columns, report.b_scales, packed_b, tiling)
    if not symmetric:
        _pack(rows, report.a_scales, packed_a, tiling)
    launched(programs := _count(m, width) * _count(n, width), 32 * tiling.warps)
    kernels.multiply[(programs,)](
        TensorDescriptor.from_tensor(packed_a, [width, tiling.kc]),
        report.a_scales,
        TensorDescriptor.from_tensor(packed_b, [width, tiling.kc]),
        report.b_scales,
        lines_of(c, 0),
        alpha,
        beta,
        _count(k, tiling.kc),
        width,
        tiling.band,
        symmetric,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        **OPTIONS,
    )
    torch.autograd.graph.increment_version(c)  # Autograd must learn of a write that PyTorch did not make.
    return True


class Report(NamedTuple):
    """What a survey will have found, once the stream reaches its end."""

    worst: Tensor
    a_scales: Tensor
    b_scales: Tensor

    def read(self) -> tuple[guard.Survey, guard.Survey]:
        """Wait for the surveys of a and b."""
        values = self.worst.tolist()
        return guard.Survey(*values[-2:]), guard.Survey(*values[:2])


def survey(rows: Lines, columns: Lines, symmetric: bool = False) -> Report:
    """Start the survey of a's rows and b's columns. If they are the same lines, it reads them once."""
    (data, m, _, a_stride, a_step), (_, n, _, b_stride, b_step) = rows, columns
    a_tile, b_tile = ALONG if a_step <= a_stride else ACROSS, ALONG if b_step <= b_stride else ACROSS
    report = data.new_zeros(4 + n + m)
    programs = _count(n, b_tile[0]) + (0 if symmetric else _count(m, a_tile[0]))
    kernels.survey[(programs,)](rows, columns, report, a_tile, b_tile, **OPTIONS)
    worst, b_scales, a_scales = report.split_with_sizes((4, n, m))
    return Report(worst[:2], b_scales, b_scales) if symmetric else Report(worst, a_scales, b_scales)


def lines_of(x: Tensor, axis: int) -> Lines:
    """The rows (axis 0) or the columns (axis 1) of a matrix."""
    shape, strides = x.shape, x.stride()
    return x, shape[axis], shape[1 - axis], strides[axis], strides[1 - axis]


def _panels(lines: Lines, tiling: Tiling) -> Tensor:
    """Room for the lines' float16 halves, in the order in which `kernels.multiply` reads them."""
    data, count, k, _, _ = lines
    blocks = _count(count, tiling.width) * _count(k, tiling.kc)
    return data.new_empty((blocks * 2 * tiling.width, tiling.kc), dtype=torch.float16)


def _pack(lines: Lines, scales: Tensor, panels: Tensor, tiling: Tiling) -> None:
    blocks = panels.shape[0] // (2 * tiling.width)
    kernels.pack[(blocks,)](lines, scales, panels, tiling.width, tiling.kc, num_warps=tiling.warps, **OPTIONS)


def _count(length: int, step: int) -> int:
    return -(-length // step)
