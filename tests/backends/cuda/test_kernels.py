"""The kernels' indexing. These run on a GPU, and without one through test_interpreter.py."""

import math

import families
import numpy as np
import pytest
import torch

from tilewright.backends.cuda import guard, launch

pytestmark = pytest.mark.gpu

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "strided": lambda x: x.new_full((2 * len(x) + 1, 3 * x.shape[1]), math.nan)[1::2, 1::3].copy_(x),
}


@pytest.fixture
def draw(kernel_device):
    generator = torch.Generator().manual_seed(0)

    def draw(rows, columns):
        """Magnitudes from 1 to 2, which the guard admits at a small k, with either sign."""
        x = torch.rand(rows, columns, generator=generator) * 2 - 1
        return (x + x.sign()).to(kernel_device)

    return draw


def largest_ratio(a, b, c):
    return families.largest_ratios(*(x.cpu().numpy() for x in (a, b, c)))[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rows", "columns", "k"), [(1, 1, 64), (0.3, 2.1, 131), (2.6, 1.2, 200)])
def test_any_layout_and_ragged_edges(draw, tiling, layout, rows, columns, k):
    m, n = int(rows * tiling.width), int(columns * tiling.width)
    a = draw(m, k) * torch.logspace(-9, 9, m).to(draw(1, 1))[:, None]
    b = draw(k, n) * torch.logspace(6, -6, n).to(a)
    a, b, c = (LAYOUTS[layout](x) for x in (a, b, a.new_full((m, n), math.nan)))
    assert launch.multiply(a, b, c, 1.0, 0.0, tiling)
    assert largest_ratio(a, b, c) < 3


def test_alpha_and_beta_apply_and_nothing_outside_c_is_written(draw, tiling):
    a, b, frame = draw(37, 131), draw(131, 41), draw(39, 43)
    expected = frame.double()
    expected[1:-1, 1:-1] = 0.5 * a.double() @ b.double() - 3 * expected[1:-1, 1:-1]
    assert launch.multiply(a, b, frame[1:-1, 1:-1], 0.5, -3.0, tiling)
    torch.testing.assert_close(frame.double(), expected, rtol=0, atol=1e-4)


def test_a_gram_matrix_is_exactly_symmetric(draw, tiling):
    n = 2 * tiling.width + 5
    x = draw(131, n)
    c, before = x.new_full((n, n), math.nan), draw(n, n)
    assert launch.multiply(x.T, x, c, 1.0, 0.0, tiling)
    assert torch.equal(c, c.T)
    assert largest_ratio(x.T, x, c) < 8  # The diagonal's sums are positive, and show the truncation.
    after = before.clone()
    assert launch.multiply(x.T, x, after, 1.0, 2.0, tiling)
    assert torch.equal(after, c + 2 * before)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_survey_finds_the_worst_lines(draw, layout):
    a, b = LAYOUTS[layout](draw(19, 1100) ** 5), LAYOUTS[layout](draw(1100, 21) ** 3)
    report = launch.survey(launch.lines_of(a, 0), launch.lines_of(b, 1))
    for lines, survey, scales in zip((a, b.T), report.read(), (report.a_scales, report.b_scales), strict=True):
        x = lines.abs().cpu().double().numpy()
        assert survey.peak == pytest.approx(max(x.max(1) / x.mean(1)), rel=1e-5)
        assert survey.spread == pytest.approx(max(x.mean(1) / np.sqrt(x).mean(1) ** 2), rel=1e-5)
        np.testing.assert_array_equal(scales.cpu().numpy() * guard.TOP_BINADE, 2 ** np.floor(np.log2(x.max(1))))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda line: line[-1].fill_(math.nan), id="nan"),
        pytest.param(lambda line: line.zero_()[-1].fill_(math.nan), id="nan among zeros"),
        pytest.param(lambda line: line[0].fill_(-math.inf), id="infinity"),
        pytest.param(lambda line: line[7].fill_(1e3), id="outlier"),
        pytest.param(lambda line: line.mul_(1e20), id="huge"),
        pytest.param(lambda line: line.mul_(1e-20), id="tiny"),
        pytest.param(lambda line: line.mul_(1e-42), id="subnormal"),
        pytest.param(lambda line: line.mul_(2000).round_(), id="whole numbers"),
        pytest.param(lambda line: line[5:].zero_(), id="sparse"),
    ],
)
def test_one_bad_line_leaves_the_product_to_cublas(draw, tiling, spoil, side):
    a, b, c = draw(3, 131), draw(131, 19), draw(3, 19)
    spoil((a, b.T)[side][-1])
    before = c.clone()
    assert not launch.multiply(a, b, c, 1.0, 0.0, tiling)
    assert torch.equal(c, before)


def test_zero_lines_and_stray_tiny_values_do_not(draw, tiling):
    a, b, c = draw(3, 131), draw(131, 19), draw(3, 19)
    a[1], b[:, 4], a[0, 0], b[9, 9] = 0, 0, 1e-30, 1e-42
    assert launch.multiply(a, b, c, 1.0, 0.0, tiling)
    assert largest_ratio(a, b, c) < 3


def test_offsets_beyond_32_bits(draw, tiling, kernel_device):
    step = 2**30 + 1000
    memory = torch.empty(2 * step + 1000, device=kernel_device)  # On the host, untouched pages cost nothing.
    a, b, c = (memory.as_strided((3, 131), (step, 1), start) for start in (0, 200, 400))
    a, b, c = a.copy_(draw(3, 131)), b.copy_(draw(3, 131)).T, c[:, :3]
    assert launch.multiply(a, b, c, 1.0, 0.0, tiling)
    assert largest_ratio(a, b, c) < 3
