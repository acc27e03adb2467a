"""The ops on a library such as JAX, whose slices and transposes are copies."""

import types

import numpy as np
import pytest
import torch
from truchet import ops


class Copying:
    device = "cpu"

    def __init__(self, tensor):
        self.tensor, self.shape = tensor.contiguous(), tuple(tensor.shape)

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __getitem__(self, key):
        return Copying(self.tensor[key].clone())

    @property
    def mT(self):
        return Copying(self.tensor.mT)

    T = mT

    def __array_namespace__(self):
        def empty(shape, dtype, device):
            return Copying(torch.zeros(shape, dtype=dtype))

        names = "int8", "int32", "bfloat16", "float32"
        return types.SimpleNamespace(empty=empty, **{x: getattr(torch, x) for x in names})


def compare(op, *shapes, **options):
    generator = np.random.default_rng(0)
    tensors = [torch.tensor(generator.random(shape) / 8).bfloat16() for shape in shapes]
    actual, expected = op(*map(Copying, tensors), **options), op(*tensors, **options)
    actual = tuple(x.tensor for x in actual) if isinstance(actual, tuple) else actual.tensor
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("m", "k", "n"), [(8, 77, 16), (1, 77, 13), (8, 64, 16)])
def test_matmul_pads_its_operands(m, k, n):
    compare(ops.matmul, (m, k), (k, n))


def test_the_selection_is_written_a_slab_at_a_time():
    shapes = (2, 5, 32, 128), (2, 9, 128), (2, 5, 32)
    compare(ops.indexer_topk, *shapes, top_k=4, offset=4, scratch_bytes=3 * 128)


def test_a_transposed_state_is_written():
    shapes = (1, 2, 1, 64), (1, 2, 1, 64), (1, 2, 1, 128)
    compare(ops.fused_recurrent_delta_rule, *shapes, output_final_state=True, state_v_first=True)
