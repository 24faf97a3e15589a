"""Tensors that are not their memory: errors, with remedies that work."""

import gpu_fuse
import pytest
from gpu_fuse import compile

pytestmark = pytest.mark.filterwarnings("ignore")
DOUBLE = compile("x * 2")


def refused(words):
    return pytest.raises(gpu_fuse.Error, match=f"(?s)^`x` .*{words}")


def wrapper(torch, x):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **options):
            raise NotImplementedError

    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,), strides=(1,), storage_offset=4, device=x.device)


def freed(torch, x):
    view = x[1:]
    x.untyped_storage().resize_(0)
    return view


ODD_TENSORS = {
    "Wrapper.*to_local": wrapper,
    "sparse_coo.*to_dense": lambda torch, x: x.to_sparse(),
    "sparse_csr.*to_dense": lambda torch, x: x.to_sparse_csr(),
    "nested": lambda torch, x: torch.nested.nested_tensor([x[0], x[1, 1:]]),
    "nested.*values": lambda torch, x: torch.nested.nested_tensor([x[0], x[1, 1:]], layout=torch.jagged),
    "MaskedTensor": lambda torch, x: torch.masked.masked_tensor(x, x > 0),
    "dequantize": lambda torch, x: torch.quantize_per_tensor(x, 0.5, 0, torch.qint8),
    "resolve_conj": lambda torch, x: torch.complex(x, x).conj(),
    "resolve_neg": lambda torch, x: torch.complex(x, x).conj().imag,
    "complex numbers": lambda torch, x: torch.complex(x, x),
    "(no memory|storage of size 0)": freed,
    "(no memory|not export|null)": lambda torch, x: torch._efficientzerotensor(4, device=x.device)[1:],
}


@pytest.mark.parametrize("words", ODD_TENSORS)
def test_a_tensor_that_is_not_its_memory(torch, device, words):
    odd, add = ODD_TENSORS[words](torch, torch.ones(2, 4, device=device)), compile("x + y")
    with refused(words):
        DOUBLE(odd)
    with refused(words):
        add(y=torch.ones((), device=device), x=odd)


def test_a_sliced_dtensor(torch):
    from torch.distributed.tensor import DeviceMesh, DTensor, Replicate
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        x = DTensor.from_local(torch.arange(8.0), DeviceMesh("cpu", [0]), [Replicate()])[4:]
        with refused("DTensor"):
            DOUBLE(x)
        assert DOUBLE(x.to_local()).tolist() == [8, 10, 12, 14]
    finally:
        torch.distributed.destroy_process_group()


def test_subclasses_and_modes_that_keep_the_memory_are_accepted(torch, device):
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.ones(2, device=device)
    assert DOUBLE(x.as_subclass(type("Tagged", (torch.Tensor,), {}))).tolist() == [2, 2]
    for mode in (torch.device("meta"), FlopCounterMode(display=False), torch.autograd.forward_ad.dual_level()):
        with mode:
            assert DOUBLE(x).tolist() == [2, 2]
