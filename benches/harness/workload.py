"""What a benchmark is made of: a workload builds a job for each of its sizes."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .agreement import Tolerance
from .case import OURS, Dims

Array = Any
Form = Callable[..., Any]
"""One way to compute a job. It takes the inputs by name, or as `*arrays` in their order."""


@dataclass
class Job:
    """A workload's inputs at one size, with its gpu-fuse programs and the peers' forms."""

    programs: list[str]
    """They are timed together, one after the other. A job that gpu-fuse cannot express has none."""
    inputs: dict[str, Any]
    pytorch: Callable[[Form], Form] | None = None
    """Gives PyTorch's form, given a wrapper for the parts to compile: the identity or torch.compile."""
    jax: Form | None = None
    """The harness applies jax.jit to it. A form that must choose its own parts goes in `others`."""
    others: dict[str, Form] = field(default_factory=dict)
    differentiated: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    """The scalars that JAX must know when it compiles."""
    assigned: tuple[str, ...] = ()
    reference: Form | None = None
    """A PyTorch form for checking gpu-fuse, where the peers may rightly give another result."""
    touched_bytes: int | None = None
    """The bytes that must be read or written, where that is only a part of the arrays."""

    def peers(self) -> set[str]:
        forms = {OURS: self.programs, "eager": self.pytorch, "compile": self.pytorch, "jax": self.jax}
        return {peer for peer, form in forms.items() if form} | set(self.others)


@dataclass(frozen=True)
class Workload:
    """One computation, and the sizes at which it is timed."""

    family: str
    name: str
    build: Callable[..., Job]
    sizes: tuple[Dims, ...]
    tiny: Dims
    """A size for checking results in a moment on the CPU."""
    tolerance: Tolerance = Tolerance()
    listed: bool = False
    """Whether it comes from a list in TOML. gpu-fuse is then timed from Rust, by the `fuse` command."""
    lacks: str | None = None
    """What the language lacks, if the program works round that or there is none."""
    waits_for_host: bool = False
    """Whether PyTorch's form reads a result on the host, and so cannot be captured in a graph."""
    alone: bool = False
    """Whether gpu-fuse needs so much memory for it that nothing else may run at the time."""
    fills: dict[str, str] = field(default_factory=dict)
    """For an exported list: the fills of the inputs that the default does not suit. `{N}` is the extent N."""

    def job(self, dims: Dims, device: str) -> Job:
        """Builds the inputs on `device`. They have the same values every time."""
        torch.manual_seed(0)
        with torch.device(device):
            return self.build(**dims)


def whole(form: Form) -> Callable[[Form], Form]:
    """For `Job.pytorch`, where all of `form` is to be compiled."""
    return lambda wrap: wrap(form)


def built_once(build: Callable[[], Form]) -> Form:
    """A form that is made at its first call, so that only the peer that runs it imports its library."""
    built = functools.cache(build)
    return lambda *arrays: built()(*arrays)


class LazyModule:
    """A peer's library, imported at its first use, since it may be missing and may take hold of the GPU."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


jax, jnp, cupy = LazyModule("jax"), LazyModule("jax.numpy"), LazyModule("cupy")
