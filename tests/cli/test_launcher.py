"""What the command does before it loads its libraries."""

import subprocess
import sys
from importlib import metadata

import pytest
from typer.testing import CliRunner

from tilewright.cli import app

VERSION = f"tilewright {metadata.version('tilewright')}\n"


def launch_without_numpy(argument, error="ImportError"):
    script = f"""
import sys, tilewright_launcher
class Failing:
    def find_spec(name, *_):
        if name == "numpy":
            raise {error}
sys.meta_path.insert(0, Failing)
tilewright_launcher.main()
"""
    return subprocess.run([sys.executable, "-c", script, argument], capture_output=True, text=True)


def test_the_version_is_printed_without_loading_numpy():
    done = launch_without_numpy("--version")
    assert (done.returncode, done.stdout, done.stderr) == (0, VERSION, "")


def test_the_version_is_an_option_like_any_other():
    assert "--version" in CliRunner().invoke(app, ["--help"]).stdout
    assert CliRunner().invoke(app, ["--version", "info"]).stdout == VERSION


@pytest.mark.parametrize("error", ["MemoryError", "ImportError('failed to map segment')", "OSError('not loaded')"])
def test_a_library_that_cannot_be_loaded_does_not_look_like_a_wrong_result(error):
    done = launch_without_numpy("bench", error)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
