"""The CUDA back end; `products` holds its entry points. Only `plan` and `guard` work without PyTorch and Triton."""

from collections.abc import Iterator
from contextlib import contextmanager


class DeviceError(ValueError):
    """A GPU was asked for and cannot be used."""


@contextmanager
def naming_the_extra() -> Iterator[None]:
    """Surrounds the first import of anything that needs PyTorch or Triton."""
    try:
        yield
    except ImportError as error:
        message = f"a CUDA GPU needs PyTorch and Triton ({error}): install the extra tilewright[cuda] from its source"
        raise DeviceError(message) from error
