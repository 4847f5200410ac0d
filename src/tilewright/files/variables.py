"""What .mat and .npz files share: they hold variables by name, and a variable may be a sparse matrix."""

from typing import Any

from tilewright.files.stored import Array, Source

RESULT = "C"  # the variable that a product is written to


def choose(names: list[str], source: Source) -> str:
    """Of the numeric variables `names`, the one that the user asked for, or the only one."""
    if not names:
        raise ValueError("the file holds no numeric variable")
    if source.part is None and len(names) > 1:
        raise ValueError(f"the file holds {', '.join(names)}: name one, as in {source.path}:{names[0]}")
    if source.part is not None and source.part not in names:
        raise ValueError(f"no numeric variable is called {source.part}; the file holds {', '.join(names)}")
    return source.part or names[0]


def densify(matrix: Any) -> Array:
    """The dense form of one of SciPy's sparse arrays."""
    # `toarray` trusts the indices. The formats without `check_format` check theirs when they are made.
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    dense: Array = matrix.toarray()
    return dense
