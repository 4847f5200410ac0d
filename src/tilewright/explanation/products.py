"""Make a `tw.matmul` call into a stand-in for its output, and hand what was launched to the device's module."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewright import products
from tilewright.backends import registry
from tilewright.backends.offload import contract
from tilewright.explanation import cpu_products, dry_run, stand_ins
from tilewright.explanation.report import Explanation
from tilewright.measure.launches import listening
from tilewright.measure.shapes import spell


def explain(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Explanation:
    out = contract.only_output(out)
    for x in (a, b, out):
        if hasattr(type(x), "__tilewright_explain__"):
            return x.__tilewright_explain__(a, b, out, **keywords)  # type: ignore[no-any-return]
    a, b, out = stand_ins.host_view(a), stand_ins.host_view(b), stand_ins.host_view(out, writing=True)
    backend = registry.choose(a, b, out)
    if backend is registry.CPU and products.overrides_ufuncs(a, b, out):
        why = "an operand has an __array_ufunc__ of its own, which takes over the call"
        return Explanation(f"{type(a).__name__} @ {type(b).__name__}", "its own library", "not tilewright's", why)
    if backend is not registry.CPU:  # Any keyword avoids a shortcut, such as CUDA's to cuBLAS, that announces nothing.
        keywords.setdefault("casting", "same_kind")
    out, a, b = stand_ins.moved(out, (a, b))
    with np.errstate(all="ignore"), dry_run.listening() as loop, listening() as heard:
        c = products.route(dry_run.gufunc, a, b, out, **keywords)

    if backend is registry.CPU:
        found = cpu_products.describe(loop, a, b, c)
    else:
        from tilewright.explanation import devices

        found = devices.product(backend.name, heard)
    return replace(found, call=f"{_named(a)} @ {_named(b)}")


def _named(x: Any) -> str:
    x = x if registry.holder_of(x) else np.asarray(x)
    return f"{spell(tuple(x.shape))} {contract.dtype_name(x.dtype)}"
