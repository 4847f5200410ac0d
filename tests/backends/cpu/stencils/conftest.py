import dataclasses

import pytest

from tilewright.backends.cpu.stencils import launch, plan


@pytest.fixture
def tiles(monkeypatch):
    """`tiles(deepest=3)` changes the stencils' tuning until the test ends. Even tiny grids are shared among threads."""

    def tune(**fields):
        tiny = {"thread_points": 8, "thread_updates": 1, "row_bytes": 128, "box_bytes": 256, "cache_share": 0.02}
        monkeypatch.setattr(plan, "TUNING", dataclasses.replace(plan.TUNING, **tiny | fields))
        launch._cached_launch.cache_clear()

    yield tune
    launch._cached_launch.cache_clear()
