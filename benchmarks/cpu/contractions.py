"""Tensor contractions against NumPy's optimised einsum, PyTorch and TBLIS, and against `np.einsum` as it comes.

Needs `pip install pytblis opt_einsum`. Each call makes its own result, as `einsum`'s users do.
"""

import math
import statistics
import sys
from functools import partial

import numpy as np
from harness import main, mean_target, random, target, threads

import tilewright as tw
from tilewright.machine import cores
from tilewright.measure.timing import time_in_turns, timed

# A name, the subscripts, the lengths of the labels, and the dtype.
CHEMISTRY = [  # CCSD with 10 to 20 occupied orbitals, and 56 to 100 virtual ones
    ("ladder", "ijcd,abcd->ijab", {"ij": 10, "abcd": 56}, "d"),
    ("ring", "ikac,kbcj->ijab", {"ijk": 14, "abc": 70}, "d"),
    ("Fock intermediate", "mnaf,mnef->ae", {"mn": 20, "aef": 100}, "d"),
    ("singles from ovvv", "imef,mfae->ia", {"im": 14, "aef": 80}, "d"),
    ("triples", "ijae,ekbc->ijkabc", {"ijk": 6, "abce": 32}, "d"),
    ("exchange matrix", "pqrs,qs->pr", {"pqrs": 58}, "d"),
]
NETWORKS = [
    ("MPS transfer", "ab,asc,bsd->cd", {"abcd": 256, "s": 2}, "d"),
    ("DMRG matvec", "awb,bstd,wxus,xyvt,cyd->auvc", {"abcd": 128, "wxy": 5, "stuv": 2}, "d"),
    ("TEBD gate", "asb,btc,uvst->auvc", {"abc": 200, "stuv": 2}, "D"),
    ("two-qubit gate", "asbtc,uvst->aubvc", {"a": 64, "b": 32, "c": 256, "stuv": 2}, "F"),
    ("CTMRG corner", "ab,bic,dja,ijkl->dkcl", {"abcd": 64, "ijkl": 16}, "d"),
]
ATTENTION = [
    ("scores", "bqhd,bkhd->bhqk", {"b": 4, "qk": 256, "h": 12, "d": 64}, "f"),
    ("values", "bhqk,bkhd->bqhd", {"b": 4, "qk": 256, "h": 12, "d": 64}, "f"),
    ("projection to heads", "bsm,hmd->bhsd", {"b": 4, "s": 256, "m": 768, "h": 12, "d": 64}, "f"),
    ("grouped decoding", "bhgd,bkhd->bhgk", {"b": 8, "h": 8, "g": 4, "k": 1024, "d": 128}, "f"),
]
ELEMENTS = [
    ("Jacobians", "eni,qnj->eqij", {"e": 20_000, "n": 8, "q": 8, "ij": 3}, "d"),
    ("gradients", "eqij,qnj->eqni", {"e": 20_000, "n": 8, "q": 8, "ij": 3}, "d"),
    ("stiffness", "eq,eqni,eqmi->enm", {"e": 10_000, "nm": 10, "q": 4, "i": 3}, "d"),
    ("elasticity", "eqsn,st,eqtm->enm", {"e": 2000, "q": 8, "st": 6, "nm": 24}, "d"),
    ("sum factorisation", "ai,bj,ck,eijk->eabc", {"e": 2000, "abc": 8, "ijk": 6}, "d"),
]
CASES = CHEMISTRY + NETWORKS + ATTENTION + ELEMENTS
# These played no part in the tuning.
OTHERS = [
    ("", "bda,dc->abc", {"abd": 160, "c": 24}, "d"),
    ("", "dbea,ec->abcd", {"abde": 44, "c": 24}, "f"),
    ("", "aebf,dfce->abcd", {"abcdef": 30}, "d"),
    ("", "efbad,cf->abcde", {"abdef": 20, "c": 12}, "d"),
    ("", "degb,gfac->abcdef", {"abcdef": 12, "g": 24}, "f"),
    ("", "ijk,jr,kr->ir", {"ijk": 150, "r": 16}, "d"),
    ("", "pi,qj,pqrs,rk,sl->ijkl", {"pqrs": 40, "ijkl": 30}, "d"),
    ("", "bi,oij,bj->bo", {"b": 512, "ij": 64, "o": 32}, "f"),
    ("", "ijeq,jkeq->ikeq", {"ijk": 3, "e": 20_000, "q": 4}, "d"),
    ("", "kab,kbc,kdc->kad", {"k": 3000, "abcd": 8}, "D"),
    ("", "abcde,cf->abfde", {"a": 2**15, "bcdef": 2}, "D"),
    ("", "nchw,ndhw->cd", {"n": 16, "cd": 48, "hw": 40}, "f"),
]
_MOST_TERMS = 2e9  # that NumPy's plain loop is asked to sum; larger cases would take it minutes or years


def make(subscripts, sizes, dtype):
    lengths = {label: length for labels, length in sizes.items() for label in labels}
    shapes = ([lengths[label] for label in term] for term in subscripts.partition("->")[0].split(","))
    parts = (1, 1j) if dtype in "FD" else (1,)
    operands = [sum(random.standard_normal(shape) * part for part in parts).astype(dtype) for shape in shapes]
    return operands, math.prod(lengths.values())


def check(name, result, expected):
    error = np.linalg.norm((result - expected).ravel()) / np.linalg.norm(expected.ravel())
    if result.dtype != expected.dtype or not error < 200 * np.finfo(expected.dtype).eps:
        sys.exit(f"WRONG RESULT: {name}")


def against_peers(cases):
    import opt_einsum
    import pytblis
    import torch

    ratios, count = [], cores.default_threads()
    pytblis.set_num_threads(count)
    for name, subscripts, sizes, dtype in cases:
        operands, _ = make(subscripts, sizes, dtype)
        # The peers are given a good path, found beforehand with no limit on memory.
        path = ["einsum_path", *opt_einsum.contract_path(subscripts, *operands, optimize="optimal")[0]]
        rivals = {
            "NumPy": partial(np.einsum, subscripts, *operands, optimize=path),
            "PyTorch": partial(torch.einsum, subscripts, *map(torch.from_numpy, operands)),
            "TBLIS": partial(pytblis.einsum, subscripts, *operands, optimize=path),
            "ours": partial(tw.einsum, subscripts, *operands, optimize=True),
        }
        with threads(count, ["PyTorch"]):
            for _ in range(20):  # A shape that keeps running gets kernels of its own.
                result = rivals["ours"]()
            check(name, result, rivals["NumPy"]())
            times = {rival: timing.median for rival, timing in time_in_turns(rivals, 5).items()}
        ratios.append(min(times[rival] for rival in times if rival != "ours") / times["ours"])
        figures = "".join(f"{rival:>9}{seconds * 1e3:7.2f}" for rival, seconds in times.items())
        print(f"  {name:20}{subscripts:30}{figures} ms {ratios[-1]:6.2f}x", flush=True)
    return ratios


def optimised():
    mean_target("contractions against the best peer", against_peers(CASES), 1.8, least=1.0)


def others():
    print(f"  geometric mean {statistics.geometric_mean(against_peers(OTHERS)):.2f}x")


def accelerated(run, rounds=5):
    """The times of a call as NumPy has it and under `accelerate`."""
    timings = time_in_turns({"NumPy": run, "ours": run}, rounds, inside={"ours": tw.accelerate})
    return timings["NumPy"].median, timings["ours"].median


def unoptimised():
    ratios = []
    for name, subscripts, sizes, dtype in CASES:
        operands, terms = make(subscripts, sizes, dtype)
        if terms <= _MOST_TERMS:
            run = partial(np.einsum, subscripts, *operands)
            theirs, expected = timed(run)
            with tw.accelerate():
                check(name, run(), expected)
                ours = time_in_turns({"ours": run}, 3)["ours"].median
            ratios.append(theirs / ours)
            print(f"  {name:20}{subscripts:30}{theirs * 1e3:9.1f}{ours * 1e3:7.2f} ms {ratios[-1]:7.1f}x", flush=True)
    mean_target("np.einsum without optimize", ratios, 10)


def tiny():
    ratios = []
    for subscripts, side in (("i,i", 3), ("ij,jk", 3), ("ii", 8), ("ij,ij->i", 20), ("ij,jk,kl", 4), ("ij,jk", 16)):
        operands, _ = make(subscripts, {"ijkl": side}, "d")
        theirs, ours = accelerated(partial(np.einsum, subscripts, *operands), 9)
        ratios.append(theirs / ours)
        print(f"  {subscripts:12}side {side:3}{ours * 1e6:8.2f} us {ratios[-1]:6.2f}x")
    target("tiny calls of np.einsum, worst", min(ratios), 0.9)


def spellings():
    ratios = []
    for side in (256, 512, 1024):
        a, b = random.standard_normal((2, side, side))
        cube = a.reshape(16, -1, side)
        rivals = {
            "matmul": partial(tw.matmul, a, b),
            "tw.einsum": partial(tw.einsum, "ij,jk", a, b),
            "np.einsum": partial(np.einsum, "sij,jk->sik", cube, b),
            "optimize": partial(np.einsum, "ij,jk", a, b, optimize=True),
            "tensordot": partial(np.tensordot, cube, b, 1),
            "a.dot": partial(cube.dot, b),
        }
        with tw.accelerate():
            for name, run in rivals.items():
                check(name, run().reshape(side, side), a @ b)
            times = {name: timing.median for name, timing in time_in_turns(rivals, 15).items()}
        shares = {name: times["matmul"] / seconds for name, seconds in times.items() if name != "matmul"}
        print(f"  side {side:5}", *(f"{name} {share:.2f}" for name, share in shares.items()), sep="   ")
        ratios += shares.values()
    target("spellings of a plain product against tw.matmul, worst", min(ratios), 0.95)


if __name__ == "__main__":
    main(optimised, others, unoptimised, tiny, spellings)
