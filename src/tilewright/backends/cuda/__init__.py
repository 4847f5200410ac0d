"""The CUDA back end; `products` holds its entry points. Only `plan` and `guard` work without PyTorch and Triton."""

from tilewright.machine.devices import DeviceError

__all__ = ["DeviceError"]
