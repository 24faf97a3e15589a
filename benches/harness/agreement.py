"""Whether results agree with a reference."""

from dataclasses import dataclass
from typing import Any

import torch

# Comparing takes several temporaries, so an array of gigabytes goes a piece at a time.
PIECE_ELEMENTS = 2**24
# By an element's size in bytes. Eager PyTorch rounds 16-bit floats after every operation, and fused code only once.
USUAL_ERROR = {1: 0.25, 2: 5e-2, 4: 1e-3, 8: 1e-9}


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `absolute` plus `relative` times its size.

    Without a `relative`, integers must be equal, and a float may be off by its dtype's usual error times the sum of
    its size and its array's mean size.
    """

    relative: float | None = None
    absolute: float = 0.0
    outliers: float = 0.0
    """The share of an array's elements that may be further off, because of ties or chaos."""

    def bounds(self, expected: Any) -> tuple[float, float]:
        if self.relative is not None or not expected.is_floating_point():
            return self.relative or 0.0, self.absolute
        usual = USUAL_ERROR[expected.element_size()]
        total = sum(widened(piece).nan_to_num(0, 0, 0).abs().sum().item() for piece in pieces(expected))
        return usual, self.absolute + usual * total / max(1, expected.numel())


def pieces(array: Any) -> tuple[Any, ...]:
    return array.detach().flatten().split(PIECE_ELEMENTS)


def widened(array: Any) -> Any:
    return array.float() if array.is_floating_point() and array.element_size() < 8 else array.double()


def difference(results: list[Any], reference: list[Any], tolerance: Tolerance, exact_types: bool) -> str | None:
    """The first way in which two lists of tensors differ. Unless `exact_types`, dtypes and axes of extent 1 may."""
    if len(results) != len(reference):
        return f"there are {len(results)} results, not {len(reference)}"
    for position, (got, expected) in enumerate(zip(results, reference, strict=True)):
        same_type = (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if not same_type and (exact_types or got.squeeze().shape != expected.squeeze().shape):
            return f"result {position} is {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
        relative, absolute = tolerance.bounds(expected)
        differing = 0
        for ours, theirs in zip(pieces(got), map(widened, pieces(expected)), strict=True):
            differing += int((~torch.isclose(ours.to(theirs), theirs, relative, absolute)).sum())
        if differing > tolerance.outliers * got.numel():
            return f"{differing} of the {got.numel()} elements of result {position} differ"
    return None
