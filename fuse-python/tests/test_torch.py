"""PyTorch's tensors, on the CPU and on a GPU."""

from pathlib import Path

import gpu_fuse
import numpy as np
import pytest
import tomllib
from gpu_fuse import compile

SUITE = tomllib.loads((Path(__file__).parents[2] / "benches/suite.toml").read_text())
# About 25 ms of a GPU's cycles: work that is out of order overtakes it.
DELAY = 50_000_000


@pytest.mark.parametrize("name", ["bool", "int8", "uint16", "int64", "float8_e4m3fn", "float8_e5m2", "bfloat16"])
def test_a_dtype_goes_in_and_comes_back(torch, device, name):
    if "float8" in name and torch.__version__ < "2.9":
        pytest.skip("PyTorch exports 8-bit floats from 2.9 on")
    x = torch.arange(12).reshape(3, 4).to(getattr(torch, name)).to(device)
    result = compile("transpose(x)")(x[1:, 1:])
    assert (type(result), result.dtype, result.device) == (torch.Tensor, x.dtype, x.device)
    assert result.cpu().float().tolist() == x.cpu().float()[1:, 1:].T.tolist()


def test_a_tensor_goes_in_and_out_at_the_same_address(torch, device):
    x = torch.ones(1000, device=device)
    address = x.data_ptr()
    compile("x *= 3;")(x[1::2])
    assert (x.data_ptr(), x.sum().item()) == (address, 2000)
    own = compile("x + 1")(type("Other", (), {"__dlpack__": x.__dlpack__, "__dlpack_device__": x.__dlpack_device__}))
    first, second = torch.from_dlpack(own), torch.from_dlpack(own)
    assert (first.data_ptr(), first.sum().item()) == (second.data_ptr(), 3000)


def test_empty_and_filtered_results(torch, device):
    x = torch.arange(10, device=device)
    assert compile("x + 1")(x[:0]).shape == (0,)
    assert [compile("filter(x, x > k)")(x=x, k=k).tolist() for k in (6, 9)] == [[7, 8, 9], []]
    columns = compile("filter(x, x[0] % 2 == 0, axis = 1)")(x.view(2, 5))
    assert columns.tolist() == [[0, 2, 4], [5, 7, 9]]


def test_an_assignment_at_indices_matches_index_add(torch, device):
    table, g = torch.zeros(50, 8, device=device), torch.arange(48.0, device=device).view(6, 8)
    token = torch.tensor([3, 49, 3, 0, 3, 7], device=device)
    compile("table[token] -= g;")(table=table, token=token, g=g)
    assert torch.equal(table, torch.zeros_like(table).index_add_(0, token, -g))


def test_a_gradient_is_never_dropped_in_silence(torch, device):
    weight, double = torch.nn.Parameter(torch.ones(3, device=device)), compile("w * 2")
    with pytest.raises(gpu_fuse.ArgumentError, match="`w` requires a gradient"):
        compile("w -= 1;")(weight)
    loss = (weight * weight).sum()
    with torch.no_grad():
        assert double(weight).tolist() == [2, 2, 2]
        compile("w -= 1;")(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(torch, device):
    with torch.inference_mode():
        x = torch.ones(3, device=device)
        assert compile("x += 1; sum(x)")(x).item() == 6


def test_a_tensor_from_before_dlpack_had_versions_is_writable(torch, device, monkeypatch):
    monkeypatch.delattr(torch.Tensor, "__dlpack_c_exchange_api__", raising=False)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda self, stream=None: torch.utils.dlpack.to_dlpack(self))
    # How a type exports is looked up once, so this one is new. It and its results export as in PyTorch 2.8.
    x = torch.ones(3, device=device).as_subclass(type("Old", (torch.Tensor,), {}))
    assert compile("x += 1; sum(x)")(x).item() == 6
    assert x.tolist() == [2, 2, 2]


def test_the_first_array_decides_the_type_of_the_results(torch):
    add, tensor, array = compile("x + y"), torch.ones(2), np.ones(2, np.float32)
    assert (type(add(x=tensor, y=array)), type(add(y=array, x=tensor))) == (torch.Tensor, np.ndarray)


def test_a_bad_index_raises_and_leaves_the_device_usable(torch, device):
    x, take = torch.arange(4.0, device=device), compile("take(x, i)")
    with pytest.raises(gpu_fuse.DataError, match="out of range"):
        take(x=x, i=torch.tensor([4], device=device))
    assert take(x=x, i=torch.tensor([3], device=device)).item() == 3


def test_a_deferred_fault_is_raised_once_by_synchronize(gpu):
    compile("take(x, i)", defer_faults=True)(x=gpu.ones(4).cuda(), i=gpu.tensor([4]).cuda())
    with pytest.raises(gpu_fuse.DataError, match="out of range"):
        gpu_fuse.synchronize()
    gpu_fuse.synchronize()


def test_devices_do_not_mix(gpu):
    for other in (gpu.ones(2), np.ones(2)):
        for x, y in ((gpu.ones(2).cuda(), other), (other, gpu.ones(2).cuda())):
            with pytest.raises(gpu_fuse.ArgumentError, match="is on c.*, not on c"):
                compile("x + y")(x=x, y=y)


@pytest.mark.parametrize("text", ["x + 1", "filter(x + 1, x > 0)"])
@pytest.mark.parametrize("side", [True, False])
def test_a_call_is_in_order_with_the_current_stream(gpu, side, text):
    program, x = compile(text), gpu.zeros(1 << 16, device="cuda")
    gpu.cuda.synchronize()
    with gpu.cuda.stream(gpu.cuda.Stream() if side else None):
        for step in range(1, 4):
            gpu.cuda._sleep(DELAY)
            x.fill_(step)
            result = program(x)
            x.fill_(-1)
            assert result.sum().item() == (step + 1) << 16


def test_a_call_does_not_wait_for_the_gpu(gpu):
    program, x = compile("sum(x)"), gpu.ones(8, device="cuda")
    program(x)
    gpu.cuda._sleep(20 * DELAY)
    program(x)
    assert not gpu.cuda.current_stream().query()


def test_an_external_stream_may_be_destroyed(gpu, cupy):
    take, x = compile("take(x, i)", defer_faults=True), gpu.arange(4.0, device="cuda")
    good, bad, own = gpu.tensor([3], device="cuda"), gpu.tensor([4], device="cuda"), compile("arange(3)")()
    gpu.cuda.synchronize()
    handles = [cupy.cuda.runtime.streamCreateWithFlags(cupy.cuda.runtime.streamNonBlocking) for _ in range(8)]
    for handle in handles:
        with gpu.cuda.stream(gpu.cuda.ExternalStream(handle)):
            assert take(x=x, i=good).item() == gpu.from_dlpack(own).sum().item() == 3
            gpu.cuda._sleep(DELAY)
            take(x=x, i=bad if handle == handles[-1] else good)
        cupy.cuda.runtime.streamDestroy(handle)
    with pytest.raises(gpu_fuse.DataError, match="out of range"):
        gpu_fuse.synchronize()
    gpu_fuse.synchronize()
    assert int(compile("x += 1; sum(x)")(own)) == 6


def test_a_filter_is_refused_in_a_cuda_graph_and_leaves_it_usable(gpu):
    x, graph = gpu.ones(4, device="cuda"), gpu.cuda.CUDAGraph()
    with gpu.cuda.graph(graph):
        with pytest.raises(gpu_fuse.ArgumentError, match="length of a filter's result inside a capture"):
            compile("filter(x, x > 0)")(x)
        total = compile("sum(x)")(x)
    graph.replay()
    assert total.item() == 4


@pytest.mark.parametrize("warm", [True, False])
def test_calls_replay_in_a_cuda_graph(gpu, warm):
    program = compile(f"count += {1 + warm}; (x / sum(x), take(x, count))")
    x, count = gpu.ones(1 << 20, device="cuda"), gpu.zeros(1, dtype=gpu.int64, device="cuda")
    if warm:
        program(x=x, count=count.clone())
    graph = gpu.cuda.CUDAGraph()
    with gpu.cuda.graph(graph):
        shares, taken = program(x=x * 2, count=count)
        scaled = shares * x.numel()
    for replay in range(1, 4):
        x.uniform_(1, 2)
        graph.replay()
        gpu.testing.assert_close(scaled, x / x.mean())
        assert (count.item(), taken.item()) == (replay * (1 + warm), 2 * x[count].item())


@pytest.mark.parametrize("name", SUITE)
def test_a_workload_of_the_suite_agrees_with_pytorch(torch, name):
    from harness.inputs import from_spec
    from workloads.suite_forms import TORCH

    torch.manual_seed(0)
    workload = SUITE[name]
    on_gpu = torch.cuda.is_available()
    dims = workload["shapes"][1 if on_gpu else 0]
    with torch.device("cuda" if on_gpu else "cpu"):
        inputs = {key: from_spec(spec, dims) for key, spec in workload["inputs"].items()}
    results = compile(workload["program"])(**inputs)
    # A histogram's edges are those of its own dtype. Elsewhere the reference is computed in doubles.
    widened = name != "histogram"
    reference = [v.double() if widened and torch.is_tensor(v) and v.is_floating_point() else v for v in inputs.values()]
    expected = TORCH[name](*reference)
    if not isinstance(results, tuple):
        results, expected = (results,), (expected,)
    for result, wanted in zip(results, expected, strict=True):
        if name == "histogram":  # histc rounds differently at the edges of bins
            assert (result - wanted).abs().sum() <= 1e-4 * wanted.sum() + 2
        elif result.is_floating_point():
            epsilon = max(torch.finfo(result.dtype).eps, 1e-5)
            floor = 1e-5 * wanted.abs().max().item()
            torch.testing.assert_close(result.double(), wanted, rtol=epsilon, atol=floor)
        else:  # doubles may settle a rare near tie the other way
            assert result.shape == wanted.shape and (result != wanted).double().mean() < 1e-4
