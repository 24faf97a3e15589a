"""Tensors that are not their memory, and transforms that cannot see a program: errors, with remedies that work."""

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
    "FakeTensor": lambda torch, x: torch._subclasses.FakeTensorMode().from_tensor(x)[1:],
    "meta device": lambda torch, x: x.to("meta")[1:],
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


def make_fx(torch, function, x, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)(x)


def export(torch, function, x):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    return torch.export.export(module, (x,), strict=False).module()


TRANSFORMS = {
    "jit.trace": lambda torch, function, x: torch.jit.trace(function, x),
    "make_fx": make_fx,
    "make_fx.*register_fake": lambda *arguments: make_fx(*arguments, pre_dispatch=True),
    "fake mode": lambda *arguments: make_fx(*arguments, tracing_mode="symbolic"),
    "torch.export": export,
    "vmap": lambda torch, function, x: torch.vmap(function),
    "torch.func": lambda torch, function, x: torch.func.functionalize(function),
}


@pytest.fixture
def operator(torch):
    """`DOUBLE`, wrapped as the errors and the manual say."""

    @torch.library.custom_op("tests::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return DOUBLE(x)

    double.register_fake(lambda x: x.new_empty(x.shape))
    double.register_vmap(lambda info, axes, x: (double(x), axes[0]))
    return double


@pytest.mark.parametrize("words", TRANSFORMS)
def test_a_transform_takes_a_program_only_as_an_operator(torch, device, operator, words):
    example, x = torch.ones(3, device=device), torch.arange(3.0, device=device)
    with refused(f"{words}.*custom_op" if "register" not in words else words):
        TRANSFORMS[words](torch, lambda x: DOUBLE(x), example)(x)
    assert TRANSFORMS[words](torch, lambda x: operator(x), example)(x).tolist() == [0, 2, 4]


def test_a_tangent_is_never_dropped_in_silence(torch, device):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: DOUBLE(x))
        jvp = staticmethod(lambda context, tangent: DOUBLE(tangent))

    x, forward_ad = torch.ones(2, device=device), torch.autograd.forward_ad
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, 3 * x)
        with refused("tangent"):
            DOUBLE(dual)
        assert forward_ad.unpack_dual(Double.apply(dual)).tangent.tolist() == [6, 6]
    with refused("torch.func"):
        torch.func.jvp(DOUBLE, (x,), (x,))
    assert torch.jit.trace(lambda x: Double.apply(x), x)(5 * x).tolist() == [10, 10]


def test_torch_compile_runs_a_program_between_its_graphs(torch, device):
    compiled = torch.compile(lambda x: DOUBLE(x + 1) + 1, backend="eager")
    assert [compiled(torch.full((1,), value, device=device)).item() for value in (1.0, 2.0)] == [5, 7]
