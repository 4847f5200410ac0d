import dataclasses

import pytest

from tilewright.backends.opencl import runtime


@pytest.fixture
def queue():
    return runtime.queues("opencl").kernels


@pytest.fixture
def limited(monkeypatch):
    """Call it with fields of `Limits`, and every device seems to have those."""
    real = runtime.limits

    def limit(**changes):
        monkeypatch.setattr(runtime, "limits", lambda device: dataclasses.replace(real(device), **changes))

    return limit
