"""`tw.config` and the TILEWRIGHT_* variables."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from tilewright.settings import Settings, current, from_environment

BAD = [("threads", "0"), ("threads", "1025"), ("threads", "2.5"), ("arithmetic", "sloppy"), ("isa", "sse")]
BAD += [("device", "gpu"), ("device", "cuda:"), ("device", "cuda:-1")]


@pytest.fixture
def variables(monkeypatch):
    from_environment.cache_clear()
    yield lambda name, text: monkeypatch.setenv(f"TILEWRIGHT_{name.upper()}", text)
    from_environment.cache_clear()


def test_blocks_nest_and_keep_what_they_leave_out():
    outside = current()
    with tw.config(threads=3, arithmetic="fast", isa="avx2", device="cpu") as outer:
        with tw.config(threads=np.int8(5), isa="generic") as inner:
            assert current() == inner == Settings(5, "fast", "cpu", "generic")
        assert current() == outer == Settings(3, "fast", "cpu", "avx2")
    assert current() == outside


def test_an_exception_ends_the_block():
    outside = current()
    with pytest.raises(KeyError), tw.config(threads=9):
        raise KeyError
    assert current() == outside


def test_a_block_belongs_to_its_thread():
    with ThreadPoolExecutor(1) as other:
        outside = other.submit(current).result()
        with tw.config(threads=9):
            assert other.submit(current).result() == outside


def test_a_block_belongs_to_its_task():
    async def seen(threads):
        with tw.config(threads=threads):
            await asyncio.sleep(0)
            return current().threads

    async def both():
        return await asyncio.gather(seen(3), seen(4))

    assert asyncio.run(both()) == [3, 4]


@pytest.mark.parametrize(("name", "value"), [*BAD, ("threads", 2.0), ("threads", -1), ("device", 0)])
def test_a_bad_setting_is_refused_before_the_block(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be .*, not {value!r}$"):
        tw.config(**{name: value})


def test_each_setting_has_a_variable_which_a_block_overrides(variables):
    for name, text in {"threads": " 3 ", "arithmetic": "fast", "device": "cuda:1", "isa": "generic"}.items():
        variables(name, text)
    assert current() == Settings(3, "fast", "cuda:1", "generic")
    with tw.config(device="cpu"):
        assert current() == Settings(3, "fast", "cpu", "generic")


def test_an_empty_variable_leaves_the_default(variables):
    for name in ("threads", "arithmetic", "device", "isa"):
        variables(name, "")
    assert current() == Settings(None, "guarded", "cpu", None)


@pytest.mark.parametrize(("name", "text"), BAD)
def test_a_bad_variable_is_named_by_the_first_product(variables, name, text):
    variables(name, text)
    with pytest.raises(ValueError, match=f"^TILEWRIGHT_{name.upper()} must be"):
        tw.matmul(np.eye(2), np.eye(2))
