"""NumPy's products are redirected to the CPU only, and a request for another device is never passed over."""

from tilewright import settings


def require_cpu() -> None:
    if (device := settings.current().device) != "cpu":
        raise ValueError(
            f"the device is {device}, but NumPy's products are accelerated on the CPU only: "
            "call tilewright.matmul to use a GPU"
        )
