"""The entry to the `tilewright` command. It lies outside the package so that `run` and `--version` skip NumPy.

`run` becomes a real `python`, with startup/ on its path. So the program behaves exactly as it otherwise would,
and every Python process that it starts is reached in the same way.
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would take as long as the rest of the launcher.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn


def _names_a_program(arguments: "Sequence[str]") -> bool:
    """Whether the arguments start with a script, `-m module` or `-c command`."""
    return bool(arguments) and (not arguments[0].startswith("-") or arguments[0][:2] in ("-", "-m", "-c"))


def become_python(arguments: "Sequence[str]", profile: bool) -> "NoReturn":
    if not _names_a_program(arguments):
        raise ValueError(
            f"run takes a script, -m MODULE or -c COMMAND first, not {arguments[0]}: "
            "set Python's own options by their variables, such as PYTHONUNBUFFERED"
        )
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    path = os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH"))))
    variables = {"PYTHONPATH": path, "_TILEWRIGHT_PREFIX": sys.prefix}
    # OpenBLAS's idle threads spin for 2^28 cycles, on the cores that our next product needs. Ours spin for about 2^20.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if profile:  # The process keeps its number, and its children have others.
        variables["_TILEWRIGHT_PROFILE"] = str(os.getpid())
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | variables)


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        from importlib import metadata  # here, because importing it would slow the start of `run`

        print("tilewright", metadata.version("tilewright"))
        return
    profile = sys.argv[2:3] == ["--profile"]
    if sys.argv[1:2] == ["run"] and _names_a_program(program := sys.argv[2 + profile :]):
        become_python(program, profile)
    try:
        from tilewright import cli

        cli.main(become_python)
    except KeyboardInterrupt:  # during the imports; later, Typer does the same
        sys.exit(130)
    except (MemoryError, ImportError, OSError) as error:  # A library that finds no room raises any of these.
        # Python's own status would be 1, which the commands keep for a wrong result.
        print(f"tilewright: cannot load a library: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2)
