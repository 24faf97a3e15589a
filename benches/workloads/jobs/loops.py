"""Solvers and simulations, which are a loop round a small program."""

from typing import Any

import torch
import torch.nn.functional as F

from harness.agreement import Tolerance
from harness.inputs import near_one, normal
from harness.workload import Array, Form, Job, jax, jnp

from ..registry import job


def loop(program: str, inputs: dict[str, Any], steps: int, start: Form, step: Form) -> Job:
    """`start(xp, **inputs)` gives a tuple, and `step(xp, inputs, *tuple)` the next. PyTorch's loop is in Python."""

    def in_torch(wrap: Form) -> Form:
        compiled = wrap(lambda arrays, *state: step(torch, arrays, *state))

        def run(steps: int, **arrays: Array) -> Any:
            state = start(torch, **arrays)
            for _ in range(steps):
                state = compiled(arrays, *state)
            return state

        return run

    def in_jax(steps: int, **arrays: Array) -> Any:
        return jax.lax.fori_loop(0, steps, lambda _, state: step(jnp, arrays, *state), start(jnp, **arrays))

    return Job([program], inputs | dict(steps=steps), in_torch, in_jax, static=("steps",))


def neighbours(xp: Any, u: Array) -> Any:
    wide = F.pad(u, (1, 1, 1, 1)) if xp is torch else xp.pad(u, 1)
    return wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]


NEIGHBOURS = """let neighbours = |u| {
    let w = pad(u, 1);
    w[..-2, 1..-1] + w[2.., 1..-1] + w[1..-1, ..-2] + w[1..-1, 2..]
};
"""


@job("loops", dict(n=128, steps=500), dict(n=1024, steps=500), dict(n=8192, steps=100), tiny=dict(n=12, steps=5))
def heat(n: int, steps: int) -> Job:
    program = NEIGHBOURS + "let mut u = start; for _ in 0..steps { u = 0.2 * (u + neighbours(u)); } u"
    return loop(
        program,
        dict(start=near_one(n, n)),
        steps,
        lambda xp, start: (start,),
        lambda xp, _, u: (0.2 * (u + neighbours(xp, u)),),
    )


@job("loops", dict(n=128, steps=100), dict(n=1024, steps=200), tiny=dict(n=12, steps=5))
def conjugate_gradient(n: int, steps: int) -> Job:
    def step(xp: Any, _: Any, x: Array, r: Array, p: Array, before: Array) -> Any:
        ap = 4 * p - neighbours(xp, p)
        length = before / (p * ap).sum()
        r = r - length * ap
        after = (r * r).sum()
        return x + length * p, r, r + after / before * p, after

    program = (
        NEIGHBOURS
        + """let (mut x, mut r, mut p, mut before) = (0.0 * b, b, b, sum(b * b));
        for _ in 0..steps {
            let ap = 4.0 * p - neighbours(p);
            let length = before / sum(p * ap);
            x += length * p;
            r -= length * ap;
            let after = sum(r * r);
            p = r + after / before * p;
            before = after;
        }
        (x, r, p, before)"""
    )
    return loop(program, dict(b=normal(n, n)), steps, lambda xp, b: (0 * b, b, b + 0, (b * b).sum()), step)


@job(
    "loops",
    dict(n=2048, steps=256),
    tiny=dict(n=24, steps=20),
    tolerance=Tolerance(outliers=0.01),  # chaos at the edge of the set
)
def mandelbrot(n: int, steps: int) -> Job:
    def step(xp: Any, c: dict[str, Array], x: Array, y: Array, count: Array) -> Any:
        inside = x * x + y * y <= 4
        return xp.where(inside, x * x - y * y + c["re"], x), xp.where(inside, 2 * x * y + c["im"], y), count + inside

    program = """let (mut x, mut y, mut count) = (0.0 * re, 0.0 * re, 0.0 * re);
        for _ in 0..steps {
            if x * x + y * y > 4.0 { break; }
            (x, y) = (x * x - y * y + re, 2.0 * x * y + im);
            count += 1.0;
        }
        (x, y, count)"""
    im, re = torch.meshgrid(torch.linspace(-1.25, 1.25, n), torch.linspace(-2, 0.5, n), indexing="ij")
    inputs = dict(re=re.contiguous(), im=im.contiguous())
    return loop(program, inputs, steps, lambda xp, re, im: (0 * re, 0 * re, 0 * re), step)


@job("loops", dict(n=1024, steps=500), dict(n=1 << 22, steps=500), tiny=dict(n=50, steps=20))
def lorenz_ensemble(n: int, steps: int) -> Job:
    def step(_: Any, inputs: dict[str, Array], x: Array, y: Array, z: Array) -> Any:
        def slope(x: Array, y: Array, z: Array) -> Any:
            return 10 * (y - x), x * (inputs["rho"] - z) - y, x * y - 2.6666667 * z

        a, b, c = slope(x, y, z)
        a, b, c = slope(x + 0.001 * a, y + 0.001 * b, z + 0.001 * c)
        return x + 0.002 * a, y + 0.002 * b, z + 0.002 * c

    program = """let slope = |x, y, z| (10.0 * (y - x), x * (rho - z) - y, x * y - 2.6666667 * z);
        let (mut x, mut y, mut z) = (0.0 * rho + 1.0, 0.0 * rho, 0.0 * rho);
        for _ in 0..steps {
            let (a, b, c) = slope(x, y, z);
            let (a, b, c) = slope(x + 0.001 * a, y + 0.001 * b, z + 0.001 * c);
            (x, y, z) = (x + 0.002 * a, y + 0.002 * b, z + 0.002 * c);
        }
        (x, y, z)"""
    return loop(program, dict(rho=20 * near_one(n)), steps, lambda xp, rho: (0 * rho + 1, 0 * rho, 0 * rho), step)


@job("loops", dict(batch=1, n=512, steps=100), dict(batch=4096, n=64, steps=50), tiny=dict(batch=2, n=12, steps=5))
def sinkhorn(batch: int, n: int, steps: int) -> Job:
    def step(xp: Any, inputs: dict[str, Array], f: Array, g: Array) -> Any:
        logsumexp = torch.logsumexp if xp is torch else jax.nn.logsumexp
        f = -logsumexp(g - inputs["cost"], 2)[:, :, None]
        return f, -logsumexp(f - inputs["cost"], 1)[:, None]

    program = """let (mut f, mut g) = (0.0 * cost[.., .., ..1], 0.0 * cost[.., ..1]);
        for _ in 0..steps {
            f = -logsumexp(g - cost, axis = 2, keepdims = true);
            g = -logsumexp(f - cost, axis = 1, keepdims = true);
        }
        (f, g)"""
    return loop(
        program,
        dict(cost=10 * near_one(batch, n, n)),
        steps,
        lambda xp, cost: (0 * cost[:, :, :1], 0 * cost[:, :1]),
        step,
    )
