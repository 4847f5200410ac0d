import pytest
import torch

from tilewright.backends import registry
from tilewright.backends.cuda.stencils import launch, plan, resident


@pytest.fixture
def place(monkeypatch, kernel_device):
    """Copies a NumPy array to where the kernels run, with the sizes of its strides."""
    if kernel_device == "cpu":
        monkeypatch.setattr(registry, "stencil_runner", lambda arrays: resident.TensorRunner(list(arrays), -1))

    def copy(x):
        values = torch.from_numpy(x.copy())
        strides = [abs(step) // x.itemsize for step in x.strides]
        return torch.empty_strided(x.shape, strides, dtype=values.dtype, device=kernel_device).copy_(values)

    return copy


@pytest.fixture
def replanned(monkeypatch):
    """`replanned(MAX_NODES=1)` changes the planner's tables until the test ends."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(plan, name, value)
        launch._prepare.cache_clear()

    yield change
    launch._prepare.cache_clear()


@pytest.fixture
def tiny_tiles(replanned):
    """So that a small grid has several tiles along each axis, and a thread several points."""
    replanned(TILES={1: plan.Tile(1, (2,)), 2: plan.Tile(1, (2, 2)), 3: plan.Tile(1, (2, 2, 1))})
