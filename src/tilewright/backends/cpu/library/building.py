"""Choose what goes into the library, compile it and write the file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tilewright import settings
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.blas.catalogue import BY_NAME
from tilewright.backends.cpu.library.calls import Kernels, Library, list_kernels, start
from tilewright.jit import linker
from tilewright.machine import storage
from tilewright.machine.processor import Processor


def build(
    path: Path, processor: Processor, dtypes: Sequence[str], serves_all: bool, starting: Callable[[str], object]
) -> Library:
    """For these dtypes, or for all of BLAS's. No kernel is run, so the processor need not be this one."""
    formats = {format.name: format for _, format in BY_NAME.values()}
    if unknown := [name for name in dtypes if name not in formats]:
        raise ValueError(f"BLAS has no routines for {unknown[0]}; its dtypes are {', '.join(formats)}")
    linker.find()  # What can be refused is refused before the long compile.
    with storage.naming(path):
        storage.check_replaceable(path)

    chosen = settings.current()
    isa = processor.instruction_set(chosen.isa)
    tuned = tuning.Tuning.layout.from_buffer_copy(tuning.record(processor, isa))
    tuned.isa = 0  # It was an address in this process.
    kernels = tuple(Kernels(each, isa, tuned.pairing) for name, each in formats.items() if name in (dtypes or formats))
    for each in kernels:
        starting(each.format.name)
        list_kernels.objects_for_linker(each)
    library = Library(kernels, bytes(tuned), settings.ARITHMETICS.index(chosen.arithmetic), serves_all)
    content = linker.link(start, library, list(library.exports()))
    with storage.naming(path), storage.replacing(path) as file:
        file.write(content)
    return library
