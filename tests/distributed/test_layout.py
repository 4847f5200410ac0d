import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tilewright.distributed.layout import extent, layout_of, overlap, slices

shapes = st.lists(st.integers(0, 12), min_size=1, max_size=3).map(tuple)


@given(shapes, st.integers(1, 20))
def test_every_element_has_one_owner(shape, ranks):
    held = np.zeros(shape, int)
    for rank in range(ranks):
        held[slices(layout_of(shape, ranks).region(rank))] += 1
    assert (held == 1).all()


@given(shapes, st.integers(1, 20), st.data())
def test_the_owners_of_a_region_are_those_whose_blocks_overlap_it(shape, ranks, data):
    layout = layout_of(shape, ranks)
    region = tuple(range(*sorted(data.draw(st.tuples(*[st.integers(-2, n + 2)] * 2)))) for n in shape)
    parts = [(rank, overlap(layout.region(rank), region)) for rank in range(ranks)]
    assert list(layout.owners(region)) == [(rank, part) for rank, part in parts if all(extent(part))]


def test_blocks_are_near_to_square():
    assert layout_of((100, 100), 2).grid == (2, 1)
    assert layout_of((100, 100, 7), 4).grid == (2, 2, 1)
    assert layout_of((10, 1000), 4).grid == (1, 4)
