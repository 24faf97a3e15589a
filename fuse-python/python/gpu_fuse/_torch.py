"""PyTorch's tensors and modes that a program cannot serve by itself. src/torch.rs has what every call needs."""

import sys
from typing import Any

from ._errors import Error, UnseenError
from ._protocol import Library, mistake


class Torch(Library):
    is_writable = True
    allocates = True

    def __init__(self, array_type: Any) -> None:
        self.torch: Any = sys.modules["torch"]
        # Such a subclass gives its own meaning to every operation, and usually has no memory.
        self.is_suspect = array_type.__torch_dispatch__ is not self.torch.Tensor.__torch_dispatch__

    def fault(self, name: str, array: Any) -> Error | None:
        if found := self.oddity(array):
            return mistake(f"`{name}` {found[0]}", found[1])
        if cause := self.watcher(array):
            cause = f"`{name}` {cause}, which only a call of a program that assigns nothing allows"
            return mistake(cause, "pass a plain tensor", UnseenError)
        return None

    def watcher(self, tensor: Any) -> str | None:
        """Why PyTorch must see the call, if it must. A tracer would otherwise see a result that is never written."""
        torch, state = self.torch, self.torch._C
        # A trace keeps an autograd.Function whole, and PyTorch turns forward gradients off inside one.
        if state._is_tracing() and (state._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
            return "is being traced"
        keys = state._TorchDispatchModeKey
        modes = [state._get_dispatch_mode(key) for key in (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)]
        if any(modes) or torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY):
            return "is being traced"
        if state._functorch.is_functorch_wrapped_tensor(tensor):
            return "is wrapped by a transform of `torch.func`"
        if tensor.is_meta or self.is_stand_in(tensor):
            return "has no values"
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            return "has a forward-mode tangent"
        return None

    def is_stand_in(self, tensor: Any) -> bool:
        kinds = self.torch._subclasses
        return isinstance(tensor, kinds.FakeTensor | kinds.functional_tensor.FunctionalTensor)

    def oddity(self, tensor: Any) -> tuple[str, str] | None:
        """How a tensor means more than its memory says, if it does."""
        torch = self.torch
        if tensor.is_nested:
            return "is a nested tensor", "pass `.values()`, or `.to_padded_tensor(0)`"
        if self.is_suspect and not self.is_stand_in(tensor):
            cause = f"is a {type(tensor).__name__}, a subclass of Tensor whose values are not in its own memory"
            return cause, "pass a plain tensor, such as a DTensor's `.to_local()` or `.full_tensor()`"
        if tensor.layout != torch.strided:
            return f"has the layout {tensor.layout}", "pass `.to_dense()`"
        if tensor.is_quantized:
            return "is quantized", "pass `.dequantize()`, or `.int_repr()` and its scale"
        if tensor.is_conj():
            return "is a lazy conjugate of complex numbers", "pass `torch.view_as_real` of its `.resolve_conj()`"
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
