"""Whether a product goes to cuBLAS or to the split kernels, and in which tiles."""

import dataclasses
import functools

from tilewright.backends.cuda import guard

Capability = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A program owns a `width` x `width` tile of C and takes `kc` steps of k at a time."""

    width: int
    kc: int
    warps: int
    stages: int
    """Blocks of each panel held in shared memory."""
    band: int
    """Rows of tiles that run together."""


# Three float32 accumulators of 128 x 128 fill the registers of eight warps. The stages fill shared memory.
TILINGS: dict[Capability, Tiling] = {
    (8, 0): Tiling(width=128, kc=32, warps=8, stages=4, band=8),
    (9, 0): Tiling(width=128, kc=64, warps=8, stages=3, band=8),
}
# Where `make test-gpu` has passed. Tensor cores differ in how they round, so every other GPU keeps to cuBLAS.
PROVEN: frozenset[Capability] = frozenset({(9, 0)})

# Data that the guard refuses pays for the survey and then for cuBLAS, so the survey must be cheap beside cuBLAS.
# The rates are an H100's; the latency is two launches and the wait for their answer.
SGEMM_FLOPS = 52e12
SURVEY_BYTES_PER_SECOND = 2.8e12
SURVEY_LATENCY = 70e-6
SURVEY_SHARE = 0.05
# Below this, cuBLAS's short sums are as exact as a truncating tensor core's, and the guard refuses normal data.
MIN_DEPTH = 512


@dataclasses.dataclass(frozen=True)
class CudaProductPlan:
    """With a tiling, the split kernels take whatever data the guard admits. Without one, cuBLAS runs."""

    tiling: Tiling | None
    reason: str


@functools.lru_cache(maxsize=1024)
def plan(m: int, n: int, k: int, dtype: str, arithmetic: str, capability: Capability | None) -> CudaProductPlan:
    """The plan for one m x k @ k x n product on a GPU of this compute capability."""
    if arithmetic == "classical":
        return CudaProductPlan(None, "the arithmetic is classical")
    if dtype != "float32":
        return CudaProductPlan(None, f"only float32 gains from splitting, not {dtype}")
    if capability is None:
        return CudaProductPlan(None, "the split kernels are for NVIDIA's GPUs only")
    if capability not in PROVEN:
        return CudaProductPlan(None, "the split kernels are unproven on compute capability {}.{}".format(*capability))
    if not MIN_DEPTH <= k <= guard.MAX_DEPTH:
        return CudaProductPlan(None, f"k is outside {MIN_DEPTH} to {guard.MAX_DEPTH}")
    if SURVEY_LATENCY + 4 * (m + n) * k / SURVEY_BYTES_PER_SECOND > SURVEY_SHARE * 2 * m * n * k / SGEMM_FLOPS:
        return CudaProductPlan(None, "the product is too small or too thin to pay for the guard")
    return CudaProductPlan(TILINGS[capability], "three float16 products are faster than one in float32")
