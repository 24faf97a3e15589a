"""Random inputs, as tensors on PyTorch's default device."""

from typing import Any

import torch

from . import lists
from .case import Dims
from .workload import Array

bf16, f16, f32, f64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
i8, i16, i32, i64, u8, fp8 = torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.float8_e4m3fn
DTYPES = {"bf16": bf16, "f16": f16, "f32": f32, "f64": f64, "i8": i8, "i32": i32, "i64": i64, "u8": u8}
DTYPES |= {"i16": i16, "bool": torch.bool}


def normal(*shape: int, dtype: torch.dtype = f32, scale: float = 1.0, shift: float = 0.0) -> Array:
    return torch.empty(shape, dtype=dtype).normal_(shift, scale)


def uniform(*shape: int, dtype: torch.dtype = f32, low: float = 0.0, high: float = 1.0) -> Array:
    return torch.empty(shape, dtype=dtype).uniform_(low, high)


def near_one(*shape: int, dtype: torch.dtype = f32) -> Array:
    return uniform(*shape, dtype=dtype, low=0.5, high=1.5)


def below(bound: int, *shape: int, dtype: torch.dtype = i64, low: int = 0) -> Array:
    return torch.randint(low, bound, shape, dtype=dtype)


def from_spec(spec: lists.Spec, dims: Dims) -> Any:
    """An input of a list in TOML."""
    if not isinstance(spec, str):
        return spec
    dtype, shape, fill = lists.parse_array(spec, dims)
    if bound := fill.partition("below:")[2]:
        return below(dims.get(bound) or int(bound), *shape, dtype=DTYPES[dtype])
    return normal(*shape, dtype=DTYPES[dtype]) if fill == "normal" else near_one(*shape, dtype=DTYPES[dtype])
