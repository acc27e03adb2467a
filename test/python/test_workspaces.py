"""A caller's workspace, and the emulator's options for finding hangs."""

import numpy as np
import pytest
import torch
import truchet as tr
from truchet import _arrays, raw
from truchet.testing import assert_clean

# Gives the flag of the CTA before, once it is set, and sets this one's to one more.
CHAIN = """{
  .reg .pred p; .reg .b32 seen, next; .reg .b64 flag;
  ld.param.u64 flag, [chain_param_0]; mad.wide.s32 flag, $1, 4, flag; mov.b32 seen, 0;
  setp.eq.s32 p, $1, 0; @p bra DONE;
  SPIN: ld.acquire.gpu.global.b32 seen, [flag+12]; setp.eq.s32 p, seen, 0; @p bra SPIN;
  DONE: add.s32 next, seen, 1; red.release.gpu.global.max.s32 [flag+16], next; mov.b32 $0, seen;
}"""


@tr.kernel(example={"seen": "i32[8]=0"}, targets=("sm_90a",))
def chain(seen):
    """Each of four CTAs waits for the one before. The flags follow the four results."""
    index = tr.grid(4)
    with tr.role("link", warps=1):
        before = raw.ptx(CHAIN, index, results=tr.i32)
        if raw.elect():
            raw.store(before, seen[index])


@pytest.fixture(scope="module")
def scale(root):
    """y = alpha * x. It counts the rows in a zeroed workspace of 4 bytes."""
    return tr.load_bundle(root / "test/Inputs/scale-v1.bundle")


@pytest.fixture
def tensors():
    return np.ones((3, 8), np.float32), np.zeros((3, 8), np.float32)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_callers_workspace_is_used_and_needs_no_reset(scale, tensors, wrap, dtype):
    buffer = np.full(4, 9, np.int32)
    with tr.emulate(strict=True), _arrays.use_workspace(wrap(buffer.view(dtype))):
        scale(*tensors, 2)
        with _arrays.use_workspace(None):
            scale(*tensors, 3)
    assert (tensors[1] == 3).all()
    assert buffer.tolist() == [3, 9, 9, 9]
    buffer[0] = 7
    scale(*tensors, 2)
    assert buffer[0] == 7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda y: np.zeros(3, np.uint8), "has 3 bytes, but this call needs 4"),
        (lambda y: np.zeros(0, np.int8), "has 0 bytes, but this call needs 4"),
        (lambda y: np.zeros(64, np.int8)[4:], "must be aligned to 16 bytes"),
        (lambda y: torch.zeros(8, 4).T, r"strides \(1, 4\), but must be contiguous"),
        (lambda y: np.frombuffer(bytes(64), np.int8), "is read-only"),
        (lambda y: y[2], "overlaps 'y'"),
    ],
)
def test_a_wrong_workspace_is_refused(scale, tensors, make, message):
    refused = pytest.raises(ValueError, match=f"argument 'workspace' .*{message}")
    with refused, _arrays.use_workspace(make(tensors[1])):
        scale(*tensors, 2)
    assert not tensors[1].any()


def test_a_workspace_is_a_tensor():
    with pytest.raises(TypeError, match="argument 'workspace' is a number"):
        _arrays.use_workspace(1024)


def test_torch_allocates_without_dlpack():
    address, block = _arrays.allocate(100, torch.ones(2, 2, requires_grad=True))
    assert (address, block.nbytes) == (block.data_ptr(), 100)


@pytest.mark.parametrize("options", [{"resident": 1}, {"order": "reverse"}, {"order": "shuffled"}])
def test_a_chain_ends_if_it_starts_in_order_or_all_fits(options):
    seen = np.zeros(8, np.int32)
    with tr.emulate(strict=True, **options):
        chain(seen)
    assert seen[:4].tolist() == [0, 1, 2, 3]


def test_a_chain_hangs_in_reverse_with_one_resident():
    hangs = pytest.raises(tr.CheckError, match="3 more clusters cannot start")
    with tr.emulate(resident=1, order="reverse"), hangs:
        chain(np.zeros(8, np.int32))


def test_a_chain_is_not_clean():
    with pytest.raises(AssertionError, match="one cluster resident, in reverse order"):
        assert_clean(chain, [], full_tiles={})


@pytest.mark.parametrize(
    ("options", "message"), [({"resident": 0}, "resident is 0"), ({"order": "up"}, "order is 'up'")]
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message), tr.emulate(**options):
        pass
