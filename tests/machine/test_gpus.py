"""Against stand-ins for NVIDIA's two libraries. tests/backends/cuda has the real ones."""

import ctypes
import uuid
from types import SimpleNamespace

import pynvml
import pytest

from tilewright.machine import gpus

CARDS = {
    f"GPU-{uuid.UUID(int=n + 1)}": (name, celsius) for n, (name, celsius) in enumerate([("cool", 30), ("hot", 90)])
}


def driver(visible, status=0):
    def store(pointer, value):
        pointer.contents.value = value
        return 0

    def identify(buffer, device):
        buffer.raw = uuid.UUID(int=device.value + 1).bytes
        return 0

    return SimpleNamespace(
        cuInit=lambda flags: status,
        cuDeviceGetCount=lambda count: store(count, len(visible)),
        cuDeviceGet=lambda device, ordinal: store(device, visible[ordinal]),
        cuDeviceGetUuid=identify,
    )


def test_the_only_visible_gpu_is_described_by_its_own_card(monkeypatch):
    def unsupported(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver([1]))
    for name in [name for name in dir(pynvml) if name.startswith("nvmlDeviceGet")]:
        monkeypatch.setattr(pynvml, name, unsupported)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", CARDS.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda card: card[0])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTemperature", lambda card, sensor: card[1])
    (card,) = map(gpus.Card, gpus.uuids())
    assert (card.description()["name"], card.description()["ecc"], card.sensors()["celsius"]) == ("hot", None, 90)


def test_a_driver_without_gpus_lists_none_and_a_broken_one_says_so(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver([], status=100))
    assert gpus.uuids() == []
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver([], status=803))
    with pytest.raises(ValueError, match="cuInit fails with CUDA error 803"):
        gpus.uuids()
