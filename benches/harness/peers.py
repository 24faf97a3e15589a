"""The libraries that are timed from Python, gpu-fuse's own module among them: how each is called on a job."""

import functools
import importlib.util
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .case import OURS
from .timing import Call
from .workload import Array, Form, Job, LazyModule, cupy, jax, jnp

gpu_fuse = LazyModule("gpu_fuse")


@dataclass(frozen=True)
class Peer:
    """One library, or one way to use it."""

    module: str
    """What must be installed."""
    bind: Callable[[Job, str], Call]
    """Given a job and the peer's name, gives the call to time."""
    captured: bool = False
    """Whether it runs on PyTorch's current stream, so that it can be captured in a graph."""
    on_gpu: bool = True

    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module.partition(".")[0]) is not None


def bound(form: Form, inputs: dict[str, Any]) -> Call:
    """The inputs go by position where they can, which is every library's quickest way."""
    signature = inspect.signature(form)
    by_position = any(parameter.kind == parameter.VAR_POSITIONAL for parameter in signature.parameters.values())
    arguments = signature.bind(*inputs.values()) if by_position else signature.bind(**inputs)
    return functools.partial(form, *arguments.args, **arguments.kwargs)


def converted(job: Job, convert: Callable[[Array], Array]) -> dict[str, Any]:
    return {name: convert(value) if torch.is_tensor(value) else value for name, value in job.inputs.items()}


def bind_fuse(job: Job, _: str) -> Call:
    # Without `defer_faults`, a program with a gather would wait for its kernel, which no peer does.
    programs = [gpu_fuse.compile(text, defer_faults=True) for text in job.programs]
    calls = [functools.partial(program, **{name: job.inputs[name] for name in program.inputs}) for program in programs]
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def bind_on_tensors(job: Job, form: Form) -> Call:
    return bound(form, job.inputs | {name: job.inputs[name].detach().requires_grad_() for name in job.differentiated})


def bind_eager(job: Job, _: str) -> Call:
    assert job.pytorch
    return bind_on_tensors(job, job.pytorch(lambda part: part))


def bind_compiled(job: Job, _: str) -> Call:
    from torch._inductor import config

    # The cache is filled while others use the GPU, so a tuning choice must not come from it.
    config.autotune_local_cache = False
    config.coordinate_descent_tuning = False  # an earlier job may have turned it on
    torch.compiler.reset()
    assert job.pytorch
    return bind_on_tensors(job, job.pytorch(lambda part: torch.compile(part, dynamic=False)))


def bind_extension(job: Job, peer: str) -> Call:
    return bind_on_tensors(job, job.others[peer])


def bind_jax(job: Job, peer: str) -> Call:
    form = job.others.get(peer) or jax.jit(job.jax, static_argnames=job.static)
    return bound(form, converted(job, jnp.from_dlpack))


def bind_cupy(job: Job, peer: str) -> Call:
    return bound(job.others[peer], converted(job, cupy.from_dlpack))


def bind_cuda_compute(job: Job, peer: str) -> Call:
    """Its forms allocate the outputs and the scratch, and give the call."""
    return bind_cupy(job, peer)()


def bind_numpy(job: Job, peer: str) -> Call:
    # NumPy asks the system for huge pages for its own arrays, so a copy is quicker to work on than a view.
    return bound(job.others[peer], converted(job, lambda tensor: tensor.numpy().copy()))


# In the order in which they are timed. JAX is late, since it keeps the memory that it has used.
PEERS = {
    OURS: Peer("gpu_fuse", bind_fuse, captured=True),
    "eager": Peer("torch", bind_eager, captured=True),
    "compile": Peer("torch", bind_compiled, captured=True),
    "repeatable": Peer("torch", bind_extension, captured=True),
    "liger": Peer("liger_kernel", bind_extension, captured=True),
    "keops": Peer("pykeops", bind_extension),
    "cupy": Peer("cupy", bind_cupy),
    "cuda_compute": Peer("cuda.compute", bind_cuda_compute),
    "jax": Peer("jax", bind_jax),
    "numpy": Peer("numpy", bind_numpy, on_gpu=False),
    "numexpr": Peer("numexpr", bind_numpy, on_gpu=False),
}
