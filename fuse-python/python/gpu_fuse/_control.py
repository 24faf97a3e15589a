"""The forms of the language that take a function or several values: loops, folds and derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

from ._protocol import mistake
from ._trace import Step, current
from ._tracer import Axes, Operand, Tracer, call, encode, record, subscripts

__all__ = ["add_at", "break_if", "fori_loop", "grad", "jvp", "reduce", "scan", "vjp", "where"]

Values = Any
"""One array or number, or a tuple of them."""


def parts(values: Values) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def shaped_like(model: Values, values: Sequence[Tracer]) -> Values:
    return tuple(values) if isinstance(model, list | tuple) else values[0]


def traced_body(kind: str, models: Sequence[object], body: Callable[[list[Tracer]], Values]) -> list[Step]:
    with current().block(kind, [encode(model) for model in models]) as block:
        record("return", *parts(body(record("parameters", results=len(models)))), results=0)
    return block.steps


def where(condition: Operand, yes: Operand, no: Operand) -> Tracer:
    """`yes` where the condition holds, and `no` elsewhere. The branch not taken raises no index or division error."""
    return record("where", condition, yes, no)[0]


def add_at(x: Tracer, key: Any, values: Operand) -> None:
    """Adds `values` to `x[key]` in place. As in `np.add.at`, an index that is repeated counts each time."""
    x._become(record("combine", x, subscripts(key), "+", values)[0])


def fori_loop(start: Operand, stop: Operand, body: Callable[[Tracer, Any], Values], init: Values) -> Values:
    """Runs `carried = body(i, carried)` for each `i` in `range(start, stop)`, from `init`, inside the kernel."""
    first = parts(init)
    models = [call("astype", start, "i64"), *first]
    steps = traced_body("loop", models, lambda given: body(given[0], shaped_like(init, given[1:])))
    return shaped_like(init, record("loop", start, stop, first, results=len(first), body=steps))


def break_if(condition: Operand, carried: Values) -> None:
    """In the body of a `fori_loop`: stops the elements for which the condition holds, with these values."""
    if current().blocks[-1].kind != "loop":
        raise mistake("`break_if` is in no loop", "call it in the body of a `gpu_fuse.fori_loop`")
    record("break", condition, parts(carried), results=0)


def fold(name: str, x: Values, init: Values, combine: Callable[[Any, Any], Values], **options: Any) -> Values:
    count = len(data := parts(x))
    steps = traced_body(name, data * 2, lambda ab: combine(shaped_like(x, ab[:count]), shaped_like(x, ab[count:])))
    return shaped_like(x, record("fold", name, data, parts(init), results=count, body=steps, **options))


def reduce(
    x: Values, init: Values, combine: Callable[[Any, Any], Values], axis: Axes | None = None, **options: Any
) -> Values:
    """Folds `x` in order with an associative function whose identity is `init`. Its options are those of `sum`."""
    return fold("reduce", x, init, combine, axis=axis, **options)


def scan(
    x: Values, init: Values, combine: Callable[[Any, Any], Values], axis: int | None = None, **options: Any
) -> Values:
    """The running results of `reduce`. Its options are those of `cumsum`."""
    return fold("scan", x, init, combine, axis=axis, **options)


def unpacked(result: Tracer, model: Values) -> Values:
    return tuple(record("unpack", result, results=len(model))) if isinstance(model, list | tuple) else result


def grad(loss: Tracer, variables: Values) -> Values:
    """The gradient of a value with no axes, by one traced value or by each of a tuple."""
    return unpacked(call("grad", loss, variables), variables)


def vjp(outputs: Values, variables: Values, cotangents: Values) -> Values:
    """Reverse mode: the gradient of each variable, given a cotangent for each output."""
    return unpacked(call("vjp", outputs, variables, cotangents), variables)


def jvp(outputs: Values, variables: Values, tangents: Values) -> Values:
    """Forward mode: the tangent of each output, given one for each variable."""
    return unpacked(call("jvp", outputs, variables, tangents), outputs)
