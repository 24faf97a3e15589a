"""Programs under autograd, its transforms and its tracers."""

import io

import gpu_fuse
import pytest
from gpu_fuse import compile

pytestmark = pytest.mark.filterwarnings("ignore")
DOUBLE = compile("x * 2")
LAYER = compile("let h = x + r; (h, rms_norm(h, eps = eps) * w, argmax(h))")


def layer_in_torch(torch, x, r, w):
    return x + r, torch.nn.functional.rms_norm(x + r, w.shape, w, 0.5)


def randoms(torch, device, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(shape, generator=generator, dtype=torch.float64).to(device).requires_grad_() for shape in shapes
    ]


@pytest.mark.parametrize(
    "text",
    [
        "(layer_norm(x) * w, softmax(x * w), argmax(x))",
        "if x > 0 { log(x) } else { silu(x * w) }",
        "take(cumprod(x, axis = 1), array([2, 0, 2]), axis = 0) * max(w)",
        "filter(x * w, x > 0)",
    ],
)
def test_both_modes_and_second_derivatives_pass_pytorchs_checks(torch, device, text):
    program, inputs = compile(text), randoms(torch, device, (3, 4), (4,))
    assert torch.autograd.gradcheck(lambda x, w: program(x=x, w=w), inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x, w: program(x=x, w=w), inputs, check_fwd_over_rev=True, fast_mode=True)


def test_only_what_is_asked_for_is_differentiated(torch, device):
    x, r, w = randoms(torch, device, (3, 4), (3, 4), (4,))
    h, y, position = LAYER(x=x, r=r.detach(), w=w, eps=0.5)
    assert not position.requires_grad
    got, want = (torch.autograd.grad(own.square().sum(), (x, w)) for own in (y, layer_in_torch(torch, x, r, w)[1]))
    torch.testing.assert_close(got, want)


def test_the_transforms_of_torch_func(torch, device):
    (x,), program = randoms(torch, device, (3,)), compile("sin(x) * sum(x * x)")
    func, x = torch.func, x.detach()
    for transform in (
        func.jacrev,
        func.jacfwd,
        func.functionalize,
        lambda f: func.hessian(lambda x: f(x).sum()),
        lambda f: lambda x: func.vmap(func.grad(lambda x: f(x).sum()), in_dims=1)(x.outer(x)),
    ):
        torch.testing.assert_close(transform(lambda x: program(x))(x), transform(lambda x: x.sin() * (x * x).sum())(x))


def test_a_tangent_is_never_dropped_in_silence(torch, device):
    x, forward_ad = torch.ones(2, device=device), torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(gpu_fuse.ArgumentError, match="`x` has a forward-mode tangent"):
        compile("y += x;")(y=torch.ones_like(x), x=forward_ad.make_dual(x, 3 * x))


def make_fx(torch, function, x, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)(x)


def export(torch, function, x, **options):
    module, saved = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})(), io.BytesIO()
    torch.export.save(torch.export.export(module, (x,), **options), saved)
    return torch.export.load(saved).module()


TRACERS = {
    "jit.trace": lambda torch, function, x: torch.jit.trace(function, x),
    "make_fx": make_fx,
    "before dispatch": lambda *arguments: make_fx(*arguments, pre_dispatch=True),
    "symbolic": lambda *arguments: make_fx(*arguments, tracing_mode="symbolic"),
    "export": lambda *arguments: export(*arguments, strict=False),
    "strict export": lambda *arguments: export(*arguments, strict=True),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_records_a_program(torch, device, tracer):
    example, x = torch.ones(3, device=device), torch.arange(3.0, device=device, requires_grad=True)
    y = TRACERS[tracer](torch, lambda x: DOUBLE(x), example)(x)
    assert y.tolist() == [0, 2, 4]
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2, 2]


def test_a_programs_text_stays_within_one_line_of_a_graph(torch):
    program, x = compile('// "%0A" \\\nlet y = x %10;\r\ny'), torch.tensor([13.0])
    graph = make_fx(torch, lambda x: program(x), x)
    assert all(len(node.format_node().splitlines()) == 1 for node in graph.graph.nodes)
    assert graph(x).tolist() == [3]


def test_meta_tensors_give_dtypes_and_shapes(torch):
    x = torch.empty(5, 4, device="meta", dtype=torch.bfloat16)
    results = [(y.shape, y.dtype, y.is_meta) for y in LAYER(x=x, r=x, w=x[0], eps=0.5)]
    assert results == [((5, 4), torch.bfloat16, True)] * 2 + [((), torch.int64, True)]
    with pytest.raises(gpu_fuse.ShapeError, match="cannot broadcast"):
        LAYER(x=x, r=x, w=x[:, 0], eps=0.5)


def test_torch_compile_keeps_a_program_in_one_graph_for_any_batch(torch, device):
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    loss = torch.compile(
        lambda x, w: LAYER(x=x, r=x.cos(), w=w, eps=0.5)[1].sum(), fullgraph=True, dynamic=True, backend=counter
    )
    for rows in (3, 7, 20):
        x, w = randoms(torch, device, (rows, 4), (4,))
        want = torch.autograd.grad(layer_in_torch(torch, x, x.cos(), w)[1].sum(), (x, w))
        torch.testing.assert_close(torch.autograd.grad(loss(x, w), (x, w)), want)
    assert counter.frame_count == 1


def test_torch_compile_takes_assignments_and_clipped_shapes(torch, device):
    update, head = compile("y += x; sum(y)"), compile("x[..4] * 2")
    step = torch.compile(lambda x, y: update(y=y, x=x) + head(y), fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (6, 3):
        y = torch.ones(length, device=device)
        assert step(torch.ones_like(y), y).tolist() == [2 * length + 4] * min(length, 4)
        assert y.tolist() == [2] * length
