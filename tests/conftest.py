import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import hypothesis
import planning
import pytest

import tilewright as tw
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.packed.planner import SURVEY
from tilewright.machine.instruction_sets import available
from tilewright.machine.processor import this_processor

# The same examples in every run. There is no deadline, because any example may have to compile a kernel.
hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """All the processes of one run share a new cache of kernels, or that of `make test`, and leave the user's alone."""
    if folder := os.environ.get("KERNELS_FOR_TESTS"):
        os.environ["TILEWRIGHT_CACHE"] = folder
    elif not hasattr(config, "workerinput"):
        os.environ["TILEWRIGHT_CACHE"] = folder = tempfile.mkdtemp(prefix="tilewright-kernels-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture
def tuned(monkeypatch):
    """`tuned(depth=12)` changes fields of this CPU's `tuning.Core` until the test ends."""

    def tune(**core_fields):
        processor = this_processor()
        monkeypatch.setitem(tuning.CORES, processor.core, tuning.core(processor)._replace(**core_fields))
        planning.forget()

    yield tune
    planning.forget()


@pytest.fixture
def tiny_blocks(tuned):
    """Blocks so small that a product with sides of a hundred goes round every loop several times."""
    tuned(depth=12, packed_a_bytes=4096, l2_fraction=0.001, direct_side=0)


@pytest.fixture
def always_hot(tuned):
    """Every product gets at once the kernel that it would get after many calls."""
    tuned(compile_cycles=0)


@pytest.fixture
def unsurveyed(monkeypatch):
    """After `unsurveyed(long=0)` or 1, no survey turns data away from the guard, and chunks are short or long."""

    def overrule(long):
        monkeypatch.setattr(SURVEY, "select", lambda format, isa: (planning.always_pair, long))
        planning.forget_kernels()

    yield overrule
    planning.forget_kernels()


@pytest.fixture
def plans():
    """The plans that run during the test."""
    with planning.watching() as heard:
        yield heard


@pytest.fixture(params=[isa.name for isa in available()])
def isa(request):
    """Runs the test on each instruction set that this CPU has."""
    with tw.config(isa=request.param):
        yield request.param


@pytest.fixture(scope="session")
def python():
    """Runs a script, with `np` and `tw` imported, in a new process that has only the given thread and other settings.

    Returns what it printed. A crash, a hang or an exception fails the test.
    """

    def run(script, **variables):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("TILEWRIGHT_", "OMP_NUM_"))
        }
        inherited["TILEWRIGHT_CACHE"] = os.environ["TILEWRIGHT_CACHE"]
        fixed = {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
        command = [sys.executable, "-c", "import numpy as np, tilewright as tw\n" + textwrap.dedent(script)]
        done = subprocess.run(command, env=inherited | fixed | variables, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session")
def slurm():
    """The variables that reach a real Slurm."""
    from slurm import running

    with running() as variables:
        yield variables
