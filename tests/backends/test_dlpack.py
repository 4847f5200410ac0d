"""`tw.matmul` and `tw.gemm` on other libraries' host arrays."""

import tracemalloc

import array_api_strict as strict
import numpy as np
import pytest
import torch
from layouts import assert_same, whole

import tilewright as tw

A, B = whole(30, 20), whole(20, 10)
libraries = pytest.mark.parametrize("convert", [torch.tensor, lambda x: strict.asarray(x, copy=True)])


@libraries
@pytest.mark.parametrize(("a", "b"), [(A, B), (A, B[:, 0]), (A[0], A[1]), (A.astype("f"), B), (A > 0, B > 0)])
def test_the_result_is_of_the_operands_kind(convert, a, b):
    for result in (tw.matmul(convert(a), convert(b)), tw.matmul(a, convert(b)), tw.gemm(convert(a), b)):
        assert type(result) is type(convert(a))
        assert_same(np.from_dlpack(result), np.asarray(a @ b))


@libraries
def test_an_output_is_written_in_place_and_returned(convert):
    out = convert(np.zeros((30, 10)))
    assert tw.matmul(convert(A), convert(B), out) is out
    assert tw.matmul(A, B, out=(out,)) is out
    assert tw.gemm(convert(A), B, out, alpha=2, beta=1) is out
    assert_same(np.from_dlpack(out), 3 * (A @ B))


def test_keywords_apply():
    assert tw.matmul(torch.tensor(A), torch.tensor(B), dtype=np.float32).dtype is torch.float32


def test_nothing_is_copied():
    a, out = torch.ones(1000, 1000, dtype=torch.float64).T, torch.empty(1000, 1000, dtype=torch.float64)
    address = out.data_ptr()
    tw.matmul(a, a, out)
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        tw.matmul(a, a, out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak + sum(max(event.cpu_memory_usage, 0) for event in profile.events()) < a.nbytes / 10
    assert out.data_ptr() == address


def test_a_producer_that_has_only_the_protocol_gets_a_numpy_array():
    class Producer:
        __dlpack__, __dlpack_device__ = staticmethod(A.__dlpack__), staticmethod(A.__dlpack_device__)

    assert_same(tw.matmul(Producer(), B), A @ B)


def test_lazily_conjugated_and_negated_tensors_have_their_true_values():
    z = torch.tensor(A + 1j * A[::-1])
    assert torch.equal(tw.matmul(z.mH, z), z.mH @ z)
    assert torch.equal(tw.matmul(z.conj().imag, B), -z.imag @ torch.tensor(B))
    with pytest.raises(ValueError, match="conjugated or negated view"):
        tw.matmul(z, torch.eye(20), out=z.conj())


@pytest.mark.parametrize("product", [tw.matmul, tw.gemm])
@pytest.mark.parametrize("position", range(3))
def test_a_tensor_that_needs_gradients_is_refused_unless_none_are_recorded(product, position):
    tensors = [torch.eye(3) for _ in range(3)]
    tensors[position] = torch.nn.Parameter(tensors[position])
    with pytest.raises(ValueError, match="records no gradients"):
        product(*tensors)
    with torch.no_grad():
        assert torch.equal(product(*tensors), torch.eye(3))


def test_autograd_notices_that_a_saved_tensor_was_overwritten():
    saved, weights = torch.eye(3), torch.ones(3, 3, requires_grad=True)
    loss = (saved * weights).sum()
    tw.matmul(torch.ones(3, 3), torch.ones(3, 3), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (torch.eye(2, dtype=torch.bfloat16), "bfloat16"),
        (torch.eye(2, device="meta"), "on meta"),
        (torch.eye(2).to_sparse(), "dense tensors"),
    ],
    ids=["bfloat16", "meta", "sparse"],
)
def test_a_tensor_that_numpy_cannot_view_is_refused_by_name(tensor, cause):
    with pytest.raises(TypeError, match=cause):
        tw.matmul(tensor, tensor)
