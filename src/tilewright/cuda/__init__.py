"""The CUDA back end; `products` holds its entry points. Only `plan` and `guard` work without PyTorch and Triton."""


class DeviceError(ValueError):
    """A GPU was asked for and cannot be used."""
