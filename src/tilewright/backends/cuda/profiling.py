"""What a profile needs from CUDA: waits round the work that a call queues, and Triton's compiles told apart."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from triton.compiler import CompiledKernel

from tilewright.measure import events


def queued(gpu: torch.device | int) -> AbstractContextManager[None]:
    """The kernel phase of a block that queues work on this GPU's current stream."""

    def wait() -> None:
        with torch.cuda.device(gpu):
            if not torch.cuda.is_current_stream_capturing():  # To wait would spoil the graph.
                torch.cuda.current_stream().synchronize()

    return events.queued(wait)


def mark_compiles(*kernels: Any) -> None:
    """Triton compiles inside a launch. Its public hooks belong to the program, so each kernel's own step is marked."""
    for kernel in kernels:
        if hasattr(kernel, "_do_compile"):  # not in Triton's interpreter
            kernel._do_compile = _marked(kernel._do_compile)


def _marked(compile: Callable[..., Any]) -> Callable[..., Any]:
    """The first launch also builds a launcher in C and loads the code, which can take as long as the compile."""

    @functools.wraps(compile)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        with events.phase("compile"):
            compiled = compile(*arguments, **keywords)
        if isinstance(compiled, CompiledKernel) and hasattr(compiled, "_init_handles"):
            vars(compiled)["_init_handles"] = events.phase("compile")(compiled._init_handles)
        return compiled

    return marked
