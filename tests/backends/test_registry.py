"""Every back end follows the protocol, and a new one needs only its package and its row."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends import protocol, registry
from tilewright.backends.cpu.backend import CpuRunner
from tilewright.measure.launches import announce


@pytest.mark.parametrize("backend", registry.DEVICES, ids=lambda backend: backend.name)
@pytest.mark.parametrize("module", ["products", "stencils", "arrays", "measuring", "inventory"])
def test_each_module_has_all_that_its_protocol_names(backend, module):
    wanted = getattr(protocol, module.capitalize())
    names = {name for name in (*vars(wanted), *wanted.__annotations__) if not name.startswith("_")}
    assert names <= set(dir(getattr(backend, module)))


class Beads:
    """An array on a made-up device."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype


class AbacusRunner(CpuRunner):
    def view(self, x, writing):
        return x.values


@pytest.fixture
def abacus(monkeypatch):
    def matmul(a, b, out, settings, **keywords):
        announce("kernel", "by hand")
        return Beads(a.values @ b.values)

    row = registry.Backend("abacus", "Abacus", holds=lambda x: isinstance(x, Beads), nominal_flops=1)
    monkeypatch.setattr(registry, "DEVICES", [*registry.DEVICES, row])
    modules = {"products": {"matmul": matmul}, "stencils.runners": {"runner_for": lambda *_: AbacusRunner()}}
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, f"tilewright.backends.abacus.{name}", SimpleNamespace(**members))


def test_a_new_device_multiplies_and_is_explained(abacus):
    x = Beads(np.ones((2, 2)))
    assert tw.matmul(x, x).values.tolist() == [[2, 2], [2, 2]]
    assert (tw.explain(x, x).device, tw.explain(x, x).plans) == ("abacus", ["by hand"])


def test_a_new_device_runs_stencils(abacus):
    assert tw.stencil(lambda x: x[0])(Beads(np.ones(5))) == 5
