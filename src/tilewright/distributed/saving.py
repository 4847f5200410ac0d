"""Save one ordinary .npy file, of which each rank writes its own block. Every rank must see its folder."""

import io
import math
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tilewright.distributed.blocks import BlockedArray, require_same
from tilewright.machine import storage


def save(array: BlockedArray, path: str | os.PathLike[str]) -> None:
    """Rank 0 makes a draft beside the file, all fill it, and rank 0 puts it in place once all have succeeded."""
    group, header = array.group, _header(array)
    paths, arrays = zip(
        *group.agree("save", lambda: (os.fspath(path), (array.shape, array.dtype, array.origin))), strict=True
    )
    require_same("save", "the path", paths)
    require_same("save", "the array", arrays)
    target = Path(path)
    with ExitStack() as draft:

        @storage.naming(target)
        def begin() -> str | None:
            if group.rank:
                return None
            storage.check_replaceable(target)
            file = draft.enter_context(storage.replacing(target))
            file.truncate(len(header) + math.prod(array.shape) * array.dtype.itemsize)
            return file.name

        name = group.agree("save", begin)[0]
        group.agree("save", storage.naming(target)(lambda: _write_part(array, str(name), header)))
        group.agree("save", storage.naming(target)(draft.close))


def _header(array: BlockedArray) -> bytes:
    fields = {"descr": np.lib.format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


def _write_part(array: BlockedArray, name: str, header: bytes) -> None:
    """With plain writes, because a mapped file meets a full disk with a crash, and NFS writes its pages whole."""
    if not os.path.exists(name):
        raise OSError(f"rank {array.group.rank} does not see the folder that rank 0 writes in: use a shared one")
    local, row_bytes = array.local, math.prod(array.shape[1:]) * array.dtype.itemsize
    corner = sum(part.start * math.prod(array.shape[axis + 1 :]) for axis, part in enumerate(array.region))
    runs = [local] if local.shape[1:] == array.shape[1:] else local
    with open(os.open(name, os.O_WRONLY), "wb") as file:
        if array.group.rank == 0:
            file.write(header)
        for row, run in enumerate(runs):
            file.seek(len(header) + corner * local.itemsize + row * row_bytes)
            file.write(np.ascontiguousarray(run).reshape(-1).view(np.uint8).data)
        file.flush()
        os.fsync(file)
