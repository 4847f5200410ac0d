import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tilewright.distributed.layout import extent, layout_of, slices
from tilewright.distributed.stencils.parts import Cuts

axes = st.lists(st.tuples(st.integers(0, 14), st.booleans(), st.integers(0, 8)), min_size=1, max_size=3)


@given(axes, st.integers(1, 12))
def test_cores_cover_the_grid_once_and_windows_are_filled_by_neighbours(axes, ranks):
    shape, wraps, halo = zip(*axes, strict=True)
    cuts, covered = Cuts(layout_of(shape, ranks), wraps, halo), np.zeros(shape, int)
    grid = np.arange(covered.size).reshape(shape)
    for rank in range(ranks):
        inner, *rim = cuts.parts(rank)
        covered[slices(inner.core)] += 1
        for core, window in rim:
            covered[slices(core)] += 1
            filled = np.full(extent(window), -1)
            for owner, piece, turned in cuts.sources(window):
                filled[slices(piece, turned)] = grid[slices(piece)]
                # The owner must know to send it.
                assert rank in [each for each, _, _ in cuts.sources(cuts.window(cuts.layout.region(owner)))]
            assert np.array_equal(filled, grid[np.ix_(*map(np.mod, window, shape))])
    assert (covered == 1).all()
