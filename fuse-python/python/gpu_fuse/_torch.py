"""The tensors and the modes of PyTorch that a program cannot serve. src/torch.rs has what every call needs."""

import sys
from typing import Any

from ._errors import Error
from ._protocol import Library, mistake

AS_OPERATOR = "wrap the call in a `torch.library.custom_op`"


class Torch(Library):
    is_writable = True
    allocates = True

    def __init__(self, array_type: Any) -> None:
        self.torch: Any = sys.modules["torch"]
        # Such a subclass gives its own meaning to every operation, and usually has no memory.
        self.is_suspect = array_type.__torch_dispatch__ is not self.torch.Tensor.__torch_dispatch__

    def fault(self, name: str, array: Any) -> Error | None:
        found = self.tracer() or self.oddity(array)
        return mistake(f"`{name}` {found[0]}", found[1]) if found else None

    def tracer(self) -> tuple[str, str] | None:
        """What is recording PyTorch's operations, if anything is. It would see a result allocated and never written."""
        state = self.torch._C
        # A trace keeps an autograd.Function whole, and PyTorch turns forward gradients off inside one.
        if state._is_tracing() and (state._is_fwd_grad_enabled() or self.torch.is_inference_mode_enabled()):
            return "is being traced by `torch.jit.trace`, which cannot record a program", AS_OPERATOR
        keys = state._TorchDispatchModeKey
        if (
            state._get_dispatch_mode(keys.PROXY)
            or state._get_dispatch_mode(keys.FAKE)
            or self.torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY)
        ):
            cause = "is being traced by `make_fx`, `torch.export` or a fake mode, which cannot record a program"
            return cause, f"{AS_OPERATOR} with `register_fake`"
        return None

    def oddity(self, tensor: Any) -> tuple[str, str] | None:
        """How a tensor means more than its memory says, if it does."""
        torch, functorch = self.torch, self.torch._C._functorch
        if functorch.is_batchedtensor(tensor):
            return "is batched by `vmap`", f"give the program the whole batch, or {AS_OPERATOR} with `register_vmap`"
        if functorch.is_functorch_wrapped_tensor(tensor):
            return "is wrapped by a transform of `torch.func`", AS_OPERATOR
        if tensor.is_nested:
            return "is a nested tensor", "pass `.values()`, or `.to_padded_tensor(0)`"
        if self.is_suspect:
            cause = f"is a {type(tensor).__name__}, a subclass of Tensor whose values are not in its own memory"
            return cause, "pass a plain tensor, such as a DTensor's `.to_local()` or `.full_tensor()`"
        if tensor.is_meta:
            return "is on the meta device, so it has no values", "pass a tensor on the CPU or a CUDA GPU"
        if tensor.layout != torch.strided:
            return f"has the layout {tensor.layout}", "pass `.to_dense()`"
        if tensor.is_quantized:
            return "is quantized", "pass `.dequantize()`, or `.int_repr()` and its scale"
        if tensor.is_conj():
            return "is a lazy conjugate of complex numbers", "pass `torch.view_as_real` of its `.resolve_conj()`"
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            remedy = "call it in a `torch.autograd.Function` with a `jvp`, or pass the primal of `unpack_dual`"
            return "has a forward-mode tangent, but programs compute none", remedy
        return None

    def stream(self, ordinal: int) -> tuple[int, object]:
        stream = self.torch.cuda.current_stream(ordinal)
        # PyTorch never destroys a stream of its own. The id of an external one is its handle.
        return stream.cuda_stream, None if stream.stream_id == stream.cuda_stream else stream

    def export(self, array: Any, stream: int | None) -> object:
        return super().export(array.detach(), stream)

    def cut(self, result: Any, shape: list[int], length: int, shrink: bool) -> object:
        return result.view(-1)[:length].view(shape).clone() if shrink else result.resize_(shape)

    def release_cache(self) -> None:
        self.torch.cuda.empty_cache()
