"""Compiled code on disk: it saves the compile, changes no result, and is never trusted blindly."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright
from tilewright.jit import cache

# It prints how many routines it compiled, and a digest of its results.
PROGRAM = """
import hashlib, numpy as np, tilewright as tw
from tilewright.jit import compiler
translate, compiled = compiler.translate, []
compiler.translate = lambda *arguments: compiled.append(1) or translate(*arguments)
a = np.random.default_rng(0).standard_normal((330, 330))
@tw.stencil
def step(new, old):
    new[0, 0] = np.sin(old[-1, 0]) + 0.3 * old[0, 1]
with tw.accelerate():
    results = a @ a.T, step.iterate(a, steps=3).grid
print(len(compiled), hashlib.sha256(np.array(results)).hexdigest())
"""


def run(python, folder, before="", **variables):
    compiled, digest = python(before + PROGRAM, TILEWRIGHT_CACHE=str(folder), **variables).split()
    return int(compiled), digest


@pytest.fixture(scope="module")
def first(python, tmp_path_factory):
    """A filled folder, how many routines that took, and the digest."""
    folder = tmp_path_factory.mktemp("first") / "cache"
    return folder, *run(python, folder)


@pytest.fixture
def filled(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "cache")


@pytest.fixture
def here(monkeypatch, tmp_path):
    """This process's own cache is in a new folder."""

    def forget():
        cache.location.cache_clear(), cache._open_folder.cache_clear()

    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "parent/cache"))
    forget()
    yield tmp_path / "parent/cache"
    forget()


def test_a_cold_cache_a_warm_one_and_none_give_the_same_bits(python, first, tmp_path):
    folder, routines, digest = first
    assert routines == len(list(folder.iterdir())) > 20
    assert run(python, folder, PYTHONHASHSEED="1") == (0, digest)
    assert run(python, "off", HOME=str(tmp_path), XDG_CACHE_HOME="") == (routines, digest)
    assert not list(tmp_path.iterdir())


def test_the_default_is_a_private_folder_in_the_users_cache(python, tmp_path):
    script = "from tilewright.jit import interpreter; interpreter.poll_signals.address()"
    python(script, TILEWRIGHT_CACHE="", HOME=str(tmp_path), XDG_CACHE_HOME="")
    python(script, TILEWRIGHT_CACHE="", XDG_CACHE_HOME=str(tmp_path / "other"))
    for folder in (tmp_path / ".cache/tilewright", tmp_path / "other/tilewright"):
        assert (folder.stat().st_mode & 0o777, len(list(folder.iterdir()))) == (0o700, 1)


def test_damaged_entries_are_compiled_again_and_mended(python, first, filled):
    entries = sorted(filled.iterdir())
    damages = [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:-300] + bytes([data[-300] ^ 1]) + data[-299:],
        lambda data: entries[-1].read_bytes(),  # a sound entry, under another's name
    ]
    for number, entry in enumerate(entries[:-1:2]):
        entry.write_bytes(damages[number % len(damages)](entry.read_bytes()))
    compiled, digest = run(python, filled)
    assert (compiled >= len(entries[:-1:2]), digest) == (True, first[2])
    assert run(python, filled) == (0, first[2])


def test_another_release_or_llvm_uses_no_entry(python, first, filled, tmp_path):
    package = shutil.copytree(Path(tilewright.__file__).parent, tmp_path / "other/tilewright")
    assert run(python, filled, PYTHONPATH=str(package.parent)) == (0, first[2])
    with open(package / "backends/cpu/packing.py", "a") as source:
        source.write("# another release\n")
    assert run(python, filled, PYTHONPATH=str(package.parent)) == first[1:]
    assert run(python, filled, "import llvmlite; llvmlite.__version__ = '0.1'") == first[1:]


def test_another_instruction_set_compiles_only_its_own_kernels(python, first, filled):
    compiled, digest = run(python, filled, TILEWRIGHT_ISA="generic")
    assert 0 < compiled < first[1]
    assert run(python, "off", TILEWRIGHT_ISA="generic")[1] == digest


def test_a_full_disk_changes_nothing_and_leaves_no_file(python, first, tmp_path):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(python, tmp_path / "cache", no_room) == first[1:]
    assert not list((tmp_path / "cache").iterdir())


def test_a_folder_that_cannot_be_written_changes_nothing(python, first):
    assert run(python, "/proc/tilewright") == first[1:]


@pytest.mark.timeout(280)
def test_64_processes_that_start_at_once_agree(tmp_path):
    script = """
import sys
from tilewright.backends.cpu.stencils.replay import entry
import numpy as np, tilewright as tw
print(flush=True), sys.stdin.read()
print(tw.stencil(lambda x: x[0] * x[1])(np.arange(5.0)))
"""
    variables = os.environ | {"TILEWRIGHT_CACHE": str(tmp_path / "new/cache"), "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], env=variables, **pipes) for _ in range(64)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdin = None
    assert {process.communicate()[0] for process in processes} == {"20.0\n"}
    assert {entry.suffix for entry in (tmp_path / "new/cache").iterdir()} == {".kernel"}


def link_elsewhere(entry):
    entry.symlink_to(entry.rename(entry.parent.parent / "moved"))


def become_pipe(entry):
    entry.unlink()
    os.mkfifo(entry)


SPOILERS = {
    "a writable entry": lambda entry: entry.chmod(0o646),
    "an entry that its group can write": lambda entry: entry.chmod(0o664),
    "a writable folder": lambda entry: entry.parent.chmod(0o777),
    "a writable parent": lambda entry: entry.parent.parent.chmod(0o775),
    "a link": link_elsewhere,
    "a pipe": become_pipe,
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_what_others_could_have_replaced_is_not_read(here, spoil):
    cache.write(name := cache.entry_name("example", ""), (b"code",))
    assert cache.read(name) == (b"code",)
    spoil(here / f"{name}.kernel")
    cache._open_folder.cache_clear()
    assert cache.read(name) is None


@pytest.mark.parametrize("foreign", ["entry", "folder"])
def test_what_belongs_to_another_user_is_not_read(here, monkeypatch, foreign):
    cache.write(name := cache.entry_name("example", ""), (b"code",))
    cache._open_folder.cache_clear()
    if os.geteuid() == 0:
        os.chown(here / f"{name}.kernel" if foreign == "entry" else here, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert cache.read(name) is None


def test_nothing_is_written_where_others_can_write_and_info_says_why(here):
    here.parent.mkdir()
    here.parent.chmod(0o777)
    cache.write(cache.entry_name("example", ""), (b"code",))
    assert not here.exists()
    assert f"{here.parent} belongs to another user, or others can write" in cache.describe()["unused_because"]


def test_info_says_when_a_file_stands_where_the_folder_should(here):
    here.parent.touch()
    assert cache.describe()["unused_because"] == f"{here.parent} is not a folder"


def test_a_process_that_outlives_an_upgrade_writes_nothing_more(here, monkeypatch):
    monkeypatch.setattr(cache, "_source", b"the release that it imported")
    monkeypatch.setattr(cache, "_modules_when_last_compared", 0)
    cache.write(cache.entry_name("example", ""), (b"code",))
    assert not here.exists()


def test_the_oldest_entries_make_room_and_other_files_stay(here, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 300_000)
    here.mkdir(parents=True, mode=0o700), here.parent.chmod(0o700)
    (here / "notes.kernel").write_text("mine")
    names = [f"example-{number:016x}" for number in range(2000)]
    for number, name in enumerate(names):
        cache.write(name, bytes(1000))
        os.utime(here / f"{name}.kernel", (number, number))
        assert number % 50 or cache.describe()["used_bytes"] < 1.5 * cache.MOST_BYTES
    assert [bool(cache.read(name)) for name in (names[0], names[-200], names[-1])] == [False, True, True]
    assert (here / "notes.kernel").read_text() == "mine"
