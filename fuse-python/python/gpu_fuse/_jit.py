"""`jit`, which makes a program of a Python function."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

from . import _native
from ._native import Program
from ._protocol import mistake
from ._trace import CURRENT, Step, Trace
from ._tracer import Tracer, dtype_name, record

MOST_TRACES = 256
"""How many traces a function keeps. The oldest goes first."""


class Traced(NamedTuple):
    program: Program
    inputs: tuple[str, ...]
    """In the order of the function's parameters, since the first array decides the type of the results."""
    container: type | None
    """The type of the function's result, if that is a tuple or a list."""


def role(value: Any) -> str:
    """Whether an argument is an `array`, a `list` of them, a `number`, or `static`."""
    if hasattr(type(value), "__dlpack__"):
        return "array"
    if isinstance(value, list | tuple):
        return "list" if value and role(value[0]) == "array" else "static"
    return "number" if isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool) else "static"


def static_key(value: object) -> Hashable:
    """Tells apart what Python takes for equal, such as 1 and 1.0, or 0.0 and -0.0."""
    if isinstance(value, list | tuple):
        return type(value), *map(static_key, value)
    return type(value), value.hex() if isinstance(value, float) else value


def type_key(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(type_key, value))
    return value.__class__, getattr(value, "dtype", None), tuple(getattr(value, "shape", ()))


def outline(value: Any) -> object:
    """An input as `Trace.inputs` has it."""
    if role(value) == "list":
        return dtype_name(value[0].dtype), [sum(math.prod(array.shape) for array in value)]
    return (dtype_name(value.dtype), list(value.shape)) if role(value) == "array" else value


class Jitted:
    """A function under `jit`. It is traced at its first call, and is one kernel from then on."""

    __qualname__: str

    def __init__(
        self, function: Callable[..., Any], static: Sequence[str], fast_math: bool, defer_faults: bool
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._fast_math, self._defer_faults = function, fast_math, defer_faults
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        if any(own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in parameters):
            raise mistake("a function under `jit` cannot take `*args` or `**kwargs`", "name each parameter")
        self._defaults = {own.name: own.default for own in parameters}
        self._positional = [own.name for own in parameters if own.kind != own.KEYWORD_ONLY]
        self._keywords = [set(list(self._defaults)[count:]) for count in range(len(self._positional) + 1)]
        """For each number of positional arguments, the parameters that are left."""
        self._static = {static} if isinstance(static, str) else set(static)
        for name in sorted(self._static - set(self._defaults)):
            raise mistake(f"`static` names `{name}`, which is no parameter", f"use one of {', '.join(self._defaults)}")
        self._traces: dict[Hashable, Traced] = {}
        self._pinned: frozenset[str] | None = None
        """Once a trace has looked at a dtype or a shape: the numbers that such shapes have depended on."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if CURRENT.get() is not None:
            return self._function(*args, **kwargs)
        (program, inputs, container), arguments = self._find(args, kwargs)
        results = program(**{name: arguments[name] for name in inputs})
        return results if container is None else container(results if type(results) is tuple else (results,))

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that a call with these arguments runs. Its inputs have the names of the parameters."""
        return self._find(args, kwargs)[0].program

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The plan for a call with these arguments."""
        (program, inputs, _), arguments = self._find(args, kwargs)
        return program.explain(**{name: arguments[name] for name in inputs})

    def __reduce__(self) -> str:
        """It is pickled and copied by its name, as a function is."""
        return self.__qualname__

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Traced, dict[str, Any]]:
        arguments = self._defaults | dict(zip(self._positional, args, strict=False)) | kwargs
        # `bind` is slow, so it runs only where Python would refuse the call, to say why.
        if (
            len(args) > len(self._positional)
            or not kwargs.keys() <= self._keywords[len(args)]
            or any(value is inspect.Parameter.empty for value in arguments.values())
        ):
            self._signature.bind(*args, **kwargs)
        try:
            traced = self._traces.get(self._key(arguments))
        except TypeError as error:
            cause = f"an argument is no array, list of arrays or number, and cannot be static either ({error})"
            raise mistake(cause, "pass its parts as arguments of their own") from None
        if traced is None:
            traced = self._trace(arguments)
            self._traces = dict([*self._traces.items(), (self._key(arguments), traced)][-MOST_TRACES:])
        return traced, arguments

    def _role(self, name: str, value: object) -> str:
        return "static" if name in self._static else role(value)

    def _key(self, arguments: dict[str, Any]) -> Hashable:
        key: list[Hashable] = [pinned := self._pinned]
        for name, value in arguments.items():
            own = self._role(name, value)
            if own == "static" or (pinned and name in pinned and own == "number"):
                key.append(static_key(value))
            else:
                key.append(own if pinned is None else (own, type_key(value)))
        return tuple(key)

    def _trace(self, arguments: dict[str, Any]) -> Traced:
        trace = Trace(
            {name: outline(value) for name, value in arguments.items() if self._role(name, value) != "static"}
        )
        token = CURRENT.set(trace)
        try:
            bound = self._signature.bind_partial()
            bound.arguments.update(arguments)
            for name in trace.inputs:
                bound.arguments[name] = tracer = record("input", name)[0]
                tracer._is_argument = role(arguments[name]) != "number"
            result: Tracer | Sequence[Tracer] | None = self._function(*bound.args, **bound.kwargs)
            outputs = result if isinstance(result, list | tuple) else () if result is None else (result,)
            record("output", *outputs, results=0)
        finally:
            CURRENT.reset(token)
        if trace.changed_views:
            raise mistake(
                "a slice or another view of an argument is changed in place, which would not change the argument",
                "write `x[1:] += y` to change it, or `view = view + y` to leave it",
            )
        if trace.asks_for_types:
            self._pinned = frozenset(trace.pinned).union(self._pinned or ())
        steps = trace.blocks[0].steps + [Step("fast_math")] * self._fast_math
        program = _native.build(steps, self._defer_faults)
        container = (list if isinstance(result, list) else tuple) if outputs and outputs is result else None
        return Traced(program, tuple(name for name in arguments if name in program.inputs), container)


@overload
def jit(function: Callable[..., Any], /) -> Jitted: ...
@overload
def jit(
    *, static: Sequence[str] = (), fast_math: bool = False, defer_faults: bool = False
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static: Sequence[str] = (),
    fast_math: bool = False,
    defer_faults: bool = False,
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Makes one kernel of a function of arrays, by tracing it at its first call.

    Arrays, lists of arrays and numbers are the program's inputs. Any other argument, and any that `static` names, is
    given to the function as it is, and each new value is traced anew. `fast_math` is the language's `#![fast_math]`,
    and `defer_faults` is that of `compile`.
    """
    wrap = functools.partial(Jitted, static=static, fast_math=fast_math, defer_faults=defer_faults)
    return wrap if function is None else wrap(function)
