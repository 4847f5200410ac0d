"""numpy.matmul's rules for keywords, shapes and dtypes, for back ends whose arrays NumPy cannot touch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.backends.overlaps import check_output_layout
from tilewright.measure.shapes import Shape, product_shape

Array = TypeVar("Array", bound=Any)


class NotOfferedError(TypeError):
    """The device does not multiply in the dtype that the product needs."""


class SupportedDtypes(NamedTuple):
    """The dtypes in which a back end multiplies, and what its messages call the device."""

    device: str
    dtypes: tuple[str, ...]


class Call(NamedTuple):
    """Everything about a product but its arrays."""

    supported: SupportedDtypes
    alpha: complex
    beta: complex
    dtype: Any = None
    casting: str = "same_kind"

    @classmethod
    def of_matmul(cls, supported: SupportedDtypes, keywords: dict[str, Any]) -> Self:
        if keywords and (others := keywords.keys() - {"dtype", "casting"}):
            names = ", ".join(sorted(others))
            raise TypeError(f"on {supported.device}, matmul takes the keywords out, dtype and casting, not {names}")
        return cls(supported, 1, 0, **keywords)

    @classmethod
    def of_gemm(cls, supported: SupportedDtypes, alpha: complex, beta: complex) -> Self:
        """`tw.gemm` has checked alpha and beta. They become Python numbers, and not bools."""
        return cls(supported, +np.asarray(alpha).item(), +np.asarray(beta).item())

    def resolve(self, a: Any, b: Any, c: Any) -> tuple[Shape, str]:
        """The result's shape, and the name of the dtype to work in."""
        c_shape, c_dtype = (None, None) if c is None else (c.shape, c.dtype)
        inputs = (a.dtype, b.dtype) if self.beta == 0 else (a.dtype, b.dtype, c_dtype)
        factors: Any = type(self.alpha + self.beta)
        dtype = _working_dtype(self.supported, inputs, factors, c_dtype, self.dtype, self.casting)
        return result_shape(a.shape, b.shape, c_shape), dtype


HostProduct = Callable[[NDArray[Any], NDArray[Any], NDArray[Any], complex, complex, str], None]


def on_host(a: Any, b: Any, c: Any, call: Call, multiply: HostProduct) -> Any:
    """The product of host arrays, by `multiply(a, b, c, alpha, beta, dtype)` on matrices or stacks of them."""
    if c is not None and not isinstance(c, np.ndarray):
        raise TypeError(f"the output for host arrays must be a NumPy array, not {type(c).__name__}")
    if c is not None and not c.flags.writeable:
        raise ValueError("the output array is read-only")
    a, b = np.asarray(a), np.asarray(b)
    shape, dtype = call.resolve(a, b, c)
    if c is not None:
        check_output_layout(c.shape, c.strides, c.itemsize)
    result = np.empty(shape, dtype) if c is None else c
    multiply(*as_matrices(a, b, np.asarray(result)), call.alpha, call.beta, dtype)
    return result[()] if c is None and not shape else result


def only_output(out: Any) -> Any:
    """NumPy also takes `out` as a tuple of one."""
    return out[0] if isinstance(out, tuple) and len(out) == 1 else out


@functools.cache
def dtype_name(dtype: Any) -> str:
    """The name that PyTorch and NumPy both give to a dtype of either."""
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else np.dtype(dtype).name


@functools.cache
def _working_dtype(
    supported: SupportedDtypes, inputs: tuple[Any, ...], factors: Any, out: Any, dtype: Any, casting: Any
) -> str:
    """The dtype in which to multiply arrays of the dtypes `inputs`, scaled by Python numbers of the type `factors`."""
    if dtype is not None:
        name = dtype_name(dtype)
    elif factors is not complex and {*map(dtype_name, inputs)} == {"bfloat16"}:
        name = "bfloat16"
    else:
        name = np.result_type(*map(_in_numpy, map(dtype_name, inputs)), factors()).name
    if name not in supported.dtypes:
        offered = ", ".join(supported.dtypes)
        raise NotOfferedError(
            f"{supported.device} multiplies {offered}, not {name}: convert the operands, or use the CPU"
        )
    for source, target in [(dtype_name(x), name) for x in inputs] + ([] if out is None else [(name, dtype_name(out))]):
        if not np.can_cast(_in_numpy(source), _in_numpy(target), casting):
            raise TypeError(f"cannot cast {source} to {target} under the rule {casting!r}")
    return name


@functools.lru_cache(maxsize=1024)
def result_shape(a: Shape, b: Shape, out: Shape | None) -> Shape:
    """The shape of a @ b. An output may have a larger stack, to which the product's broadcasts."""
    shape = product_shape(a, b)
    if out is None:
        return shape
    extra, stacked = len(out) - len(shape), max(len(a), len(b)) - 2
    if extra < 0 or any(n != out[extra + axis] and (n != 1 or axis >= stacked) for axis, n in enumerate(shape)):
        raise ValueError(f"the product of {tuple(a)} and {tuple(b)} has shape {shape}, but the output has {tuple(out)}")
    return out


def as_matrices(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """Views in which a vector on the left is a row and a vector on the right is a column."""
    if b.ndim == 1:
        b, c = b[:, None], c[..., None]
    if a.ndim == 1:
        a, c = a[None, :], c[..., None, :]
    return a, b, c


def by_columns(block: NDArray[Any]) -> bool:
    """Whether a host block is better copied as its transpose, which costs a device far less than the host."""
    return min(block.shape[-2:]) > 1 and abs(block.strides[-2]) < abs(block.strides[-1])


def _in_numpy(name: str) -> np.dtype[Any]:
    """NumPy has no bfloat16, which promotes like float32 beside anything but itself."""
    return np.dtype(name.replace("bfloat16", "float32"))
