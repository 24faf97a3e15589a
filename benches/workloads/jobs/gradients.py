"""Forward and backward passes."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.inputs import below, bf16, near_one, normal
from harness.workload import Array, Form, Job, LazyModule, built_once, jax, jnp

from ..pairs import PAIRS, keops, squared_distances
from ..registry import job

liger = LazyModule("liger_kernel.transformers.functional")


def layer(program: str, inputs: dict[str, Any], torch_form: Form, jax_form: Form, liger_form: Form) -> Job:
    """A layer's forward call, then its backward call for the upstream gradient `dy`."""
    names = tuple(name for name in inputs if name != "dy")

    def step(forward: Form) -> Form:
        def run(dy: torch.Tensor, **arrays: torch.Tensor) -> Any:
            y = forward(*arrays.values())
            return y, torch.autograd.grad(y, list(arrays.values()), dy)

        return run

    forward = built_once(lambda: jax.jit(jax_form))
    backward = built_once(lambda: jax.jit(lambda dy, *arrays: jax.vjp(jax_form, *arrays)[1](dy)))

    def two_calls(dy: Array, **arrays: Array) -> Any:
        return forward(*arrays.values()), backward(dy, *arrays.values())

    programs = [program, f"vjp({program}, ({', '.join(names)}), dy)"]
    others = {"liger": step(liger_form), "jax": two_calls}
    return Job(programs, inputs, lambda wrap: step(wrap(torch_form)), others=others, differentiated=names)


def loss(
    program: str, wrt: tuple[str, ...], inputs: dict[str, Any], torch_form: Form, jax_form: Form, **others: Form
) -> Job:
    """A loss and its gradients. Where the loss is an array, its sum is differentiated."""

    def step(forward: Form) -> Form:
        def run(**arrays: Array) -> Any:
            value = forward(**arrays)
            return value, torch.autograd.grad(value, [arrays[name] for name in wrt], ones(value))

        return run

    kept: list[torch.Tensor] = []

    def ones(value: torch.Tensor) -> torch.Tensor:
        if not kept:
            kept.append(torch.ones_like(value))
        return kept[0]

    def in_jax(**arrays: Array) -> Any:
        value, back = jax.vjp(
            lambda *a: jax_form(**(arrays | dict(zip(wrt, a, strict=True)))), *(arrays[name] for name in wrt)
        )
        return value, back(jnp.ones_like(value))

    text = f"{program} ({', '.join(['loss', *(f'grad(sum(loss), {name})' for name in wrt)])})"
    peers = {name: step(form) for name, form in others.items()}
    return Job([text], inputs, lambda wrap: step(wrap(torch_form)), in_jax, peers, differentiated=wrt)


@job("gradients", dict(m=256, n=1024), dict(m=16384, n=4096), tiny=dict(m=9, n=96))
def rms_norm_step(m: int, n: int) -> Job:
    def in_jax(x: Array, w: Array) -> Any:
        wide = x.astype("float32")
        return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6) * w).astype(x.dtype)

    inputs = dict(x=normal(m, n, dtype=bf16), w=normal(n, dtype=bf16), dy=normal(m, n, dtype=bf16))
    return layer(
        "rms_norm(x, eps = 1e-6) * w",
        inputs,
        lambda x, w: F.rms_norm(x, (n,), w, 1e-6),
        in_jax,
        lambda x, w: liger.liger_rms_norm(x, w, 1e-6, in_place=False),
    )


@job("gradients", dict(m=256, n=768), dict(m=16384, n=4096), tiny=dict(m=9, n=96))
def layer_norm_step(m: int, n: int) -> Job:
    def in_jax(x: Array, w: Array, b: Array) -> Any:
        return (jax.nn.standardize(x.astype("float32"), epsilon=1e-5) * w + b).astype(x.dtype)

    inputs = dict(
        x=normal(m, n, dtype=bf16), w=normal(n, dtype=bf16), b=normal(n, dtype=bf16), dy=normal(m, n, dtype=bf16)
    )
    return layer(
        "layer_norm(x) * w + b",
        inputs,
        lambda x, w, b: F.layer_norm(x, (n,), w, b),
        in_jax,
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-5),
    )


@job("gradients", dict(m=256, n=1000), dict(m=4096, n=128256), tiny=dict(m=9, n=300))
def cross_entropy_step(m: int, n: int) -> Job:
    def in_jax(x: Array, label: Array) -> Any:
        wide = x.astype("float32")
        return (jax.nn.logsumexp(wide, -1) - jnp.take_along_axis(wide, label[:, None], -1)[:, 0]).mean()

    return loss(
        "let loss = -mean(take_along_axis(log_softmax(x as f32), label[.., None]));",
        ("x",),
        dict(x=normal(m, n, dtype=bf16), label=below(n, m)),
        lambda x, label: F.cross_entropy(x.float(), label),
        in_jax,
        liger=lambda x, label: liger.liger_cross_entropy(x, label),
    )


@job("gradients", dict(m=2048, n=128256), tiny=dict(m=9, n=300))
def distillation_step(m: int, n: int) -> Job:
    def in_torch(student: Array, teacher: Array) -> Any:
        logs = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
        return F.kl_div(*logs, reduction="batchmean", log_target=True)

    def in_jax(student: Array, teacher: Array) -> Any:
        s, t = (jax.nn.log_softmax(a.astype("float32")) for a in (student, teacher))
        return (jnp.exp(t) * (t - s)).sum(-1).mean()

    program = "let t = log_softmax(teacher as f32); "
    program += "let loss = mean(sum(exp(t) * (t - log_softmax(student as f32)), axis = -1));"
    return loss(
        program,
        ("student",),
        dict(student=normal(m, n, dtype=bf16), teacher=normal(m, n, dtype=bf16)),
        in_torch,
        in_jax,
    )


@job("gradients", dict(n=4096), dict(n=1 << 25), tiny=dict(n=100))
def greeks(n: int) -> Job:
    def price(xp: Any, erf: Form, s: Array, k: Array, t: Array, v: Array) -> Any:
        spread = v * xp.sqrt(t)
        d1 = (xp.log(s / k) + (0.02 + 0.5 * v * v) * t) / spread
        return s * 0.5 * (1 + erf(d1 * 0.70710678)) - k * xp.exp(-0.02 * t) * 0.5 * (
            1 + erf((d1 - spread) * 0.70710678)
        )

    program = """let cdf = |d| 0.5 * (1.0 + erf(d * 0.70710678)); let spread = v * sqrt(t);
        let d1 = (log(s / k) + (0.02 + 0.5 * v * v) * t) / spread;
        let loss = s * cdf(d1) - k * exp(-0.02 * t) * cdf(d1 - spread);"""
    return loss(
        program,
        ("s", "t", "v"),
        dict(s=near_one(n), k=near_one(n), t=near_one(n), v=near_one(n)),
        lambda **a: price(torch, torch.erf, **a),
        lambda **a: price(jnp, jax.lax.erf, **a),
    )


@job("gradients", dict(m=4096, n=64), dict(m=1 << 20, n=256), tiny=dict(m=50, n=8))
def logistic_step(m: int, n: int) -> Job:
    return loss(
        "let loss = mean(softplus(-y * sum(x * w, axis = 1)));",
        ("w",),
        dict(x=normal(m, n), y=normal(m).sign(), w=normal(n, scale=0.1)),
        lambda x, y, w: F.softplus(-y * (x @ w)).mean(),
        lambda x, y, w: jax.nn.softplus(-y * (x @ w)).mean(),
    )


@job("gradients", dict(n=1024), dict(n=16384), tiny=dict(n=40))
def kernel_sum_step(n: int) -> Job:
    gauss = keops("Exp(-SqDist(p, q)) * b", ["p=Vi(3)", "q=Vj(3)", "b=Vj(1)"], reduction_op="Sum")
    return loss(
        PAIRS + "let loss = sum(exp(-d2) * b, axis = 1);",
        ("p", "q"),
        dict(p=normal(n, 3), q=normal(n, 3), b=near_one(n)),
        lambda p, q, b: ((-squared_distances(p, q)).exp() * b).sum(1),
        lambda p, q, b: (jnp.exp(-squared_distances(p, q)) * b).sum(1),
        keops=lambda p, q, b: gauss(p, q, b[:, None]),
    )
