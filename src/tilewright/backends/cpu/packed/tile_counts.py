"""Count which way tiles were computed."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.jit import Record, Value, select
from tilewright.jit.symbols import shared_memory


class _Tally(Record):
    tiles: Value
    paired: Value
    strassen: Value


_tally = _Tally.layout()
_TALLY = shared_memory("tile_counts", _tally)


def count(tiles: Value, paired: Value, in_strassen: Value) -> None:
    """Generated code adds a task's tiles to the process's totals."""
    tally = _Tally.over(_TALLY)
    for name, number in (("tiles", tiles), ("paired", paired), ("strassen", select(in_strassen, tiles, 0))):
        tally.place(name).atomic("add", number)


@contextmanager
def counting_paths() -> Iterator[dict[str, float]]:
    """After the block, the dictionary holds the share of the process's tiles that took each path during it.

    A tile is "paired" or "classical". Either kind may also be part of a "strassen" step.
    Only packed products are counted; without any, all was classical.
    """
    shares: dict[str, float] = {}
    before = _Tally.layout.from_buffer_copy(_tally)
    yield shares
    tiles, paired, strassen = (
        getattr(_tally, name) - getattr(before, name) for name in ("tiles", "paired", "strassen")
    )
    shares.update(
        paired=paired / max(tiles, 1), classical=1 - paired / max(tiles, 1), strassen=strassen / max(tiles, 1)
    )
