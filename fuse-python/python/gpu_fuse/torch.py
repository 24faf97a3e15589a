"""Programs as PyTorch sees them: a function of autograd's, and the operators `torch.ops.gpu_fuse.*`.

A call imports this when it first needs it. Import it yourself before you load an exported graph that has a program.
"""

import functools
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import torch

from ._errors import Error, LimitError
from ._native import Program
from ._protocol import mistake

__all__: list[str] = []

# An operator that assigns must have a fixed number of outputs, so there is one for each number up to this.
MOST_ASSIGNING_OUTPUTS = 8
# An operator takes a list of each kind of argument.
KINDS = {
    "Tensor[] tensors": (torch.Tensor,),
    "bool[] flags": (bool, torch.SymBool),
    "SymInt[] integers": (int, torch.SymInt),
    "float[] floats": (float, torch.SymFloat),
}
# A symbolic extent stays one only where the outputs follow it at both of these. Each further one is a little larger.
PROBED_EXTENTS = (2, 1009)


def by_name(program: Program, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    if len(args) > 1 or args and len(program.inputs) != 1:
        raise mistake("arguments go by name, unless the program has just one", "write `program(x=...)`")
    return {program.inputs[0]: args[0], **kwargs} if args else kwargs


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else () if results is None else (results,)


def as_written(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None


def call_in_sight(program: Program, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: Error) -> Any:
    """Makes a call that autograd, a transform or a tracer must see. `refusal` says why it could not run unseen."""
    named = by_name(program, args, kwargs)
    for name, value in named.items():
        if isinstance(value, list | tuple) and any(map(has_derivative, value)):
            cause = f"a tensor in `{name}` has a derivative, but a list of arrays records none"
            raise mistake(cause, "use `torch.no_grad()`, or pass the tensor on its own")
    # `torch.jit.trace` cannot record the operator's lists, but keeps a function of autograd's whole.
    if not torch.jit.is_tracing() and not any(has_derivative(value) for value in named.values()):
        return call_operator(program, (), named)
    if program._assigned:
        raise refusal
    function = Differentiated if torch._C._are_functorch_transforms_active() else Untransformed
    return as_written(function.apply(program, " ".join(named), *named.values()))


def has_derivative(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    functorch = torch._C._functorch
    if functorch.is_batchedtensor(value):
        return has_derivative(functorch.get_unwrapped(value))
    needs_gradient = value.requires_grad and torch.is_grad_enabled()
    return bool(needs_gradient or torch.autograd.forward_ad.unpack_dual(value).tangent is not None)


@functools.lru_cache(maxsize=1024)
def derivative(
    program: Program, reverse: bool, outputs: tuple[int, ...], inputs: tuple[str, ...]
) -> tuple[Program, list[str]]:
    return program._derivative(reverse, outputs, inputs)


def call_derivative(
    program: Program, reverse: bool, named: dict[str, Any], outputs: list[int], inputs: list[str], given: list[Any]
) -> tuple[Any, ...]:
    """The gradients of `inputs` or the tangents of `outputs`, in one kernel, from those `given` for the others."""
    derived, further = derivative(program, reverse, tuple(outputs), tuple(inputs))
    # The first array decides where a call runs, and these are sure to be tensors.
    arguments = dict(zip(further, given, strict=True)) | named
    used = derived.inputs
    return as_tuple(derived(**{name: value for name, value in arguments.items() if name in used}))


def gradients(program: Program, named: dict[str, Any], wanted: list[str], cotangents: Sequence[Any]) -> dict[str, Any]:
    outputs = [output for output, own in enumerate(cotangents) if own is not None and own.is_floating_point()]
    if not outputs or not wanted:
        return {}
    given = [cotangents[output] for output in outputs]
    return dict(zip(wanted, call_derivative(program, True, named, outputs, wanted, given), strict=True))


class Differentiated(torch.autograd.Function):  # type: ignore[misc]
    """It keeps only the inputs. A derivative is a program too, so it can be differentiated in turn."""

    generate_vmap_rule = True

    @staticmethod
    def forward(program: Program, names: str, *values: Any) -> tuple[Any, ...]:
        return as_tuple(program(**arguments_of(names, [values])))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        context.program, names, *values = inputs
        context.names = names.split()
        context.others = [None if isinstance(value, torch.Tensor) else value for value in values]
        context.are_floats = [result.is_floating_point() for result in output]
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.mark_non_differentiable(*(result for result in output if not result.is_floating_point()))
        context.set_materialize_grads(False)

    @staticmethod
    def arguments(context: Any) -> dict[str, Any]:
        tensors = iter(context.saved_tensors)
        values = [next(tensors) if other is None else other for other in context.others]
        return dict(zip(context.names, values, strict=True))

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        wanted = [
            name for name, is_wanted in zip(context.names, context.needs_input_grad[2:], strict=True) if is_wanted
        ]
        found = gradients(context.program, Differentiated.arguments(context), wanted, cotangents)
        return None, None, *(found.get(name) for name in context.names)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> tuple[Any, ...]:
        given = {name: own for name, own in zip(context.names, tangents[2:], strict=True) if own is not None}
        outputs = [output for output, is_float in enumerate(context.are_floats) if is_float]
        if not outputs or not given:
            return (None,) * len(context.are_floats)
        named = Differentiated.arguments(context)
        found = iter(call_derivative(context.program, False, named, outputs, list(given), list(given.values())))
        return tuple(next(found) if is_float else None for is_float in context.are_floats)


class Untransformed(torch.autograd.Function):  # type: ignore[misc]
    """The same outside `torch.func`. With a `setup_context`, PyTorch inspects `forward`'s signature at every call."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
        output = Differentiated.forward(*inputs)
        Differentiated.setup_context(context, inputs, output)
        return output

    backward = staticmethod(Differentiated.backward)
    jvp = staticmethod(Differentiated.jvp)


def call_operator(program: Program, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call as an operator, whose arguments hold all that it needs, the program's text included."""
    named = by_name(program, args, kwargs)
    lists: list[dict[str, Any]] = [{} for _ in range(1 + len(KINDS))]
    for name, value in named.items():
        kinds = [kind for kind, types in enumerate(KINDS.values()) if isinstance(value, types)]
        if not kinds:
            cause = f"`{name}` is a {type(value).__name__}, which PyTorch cannot pass to an operator"
            raise mistake(cause, "pass a tensor or a number")
        lists[0 if name in program._assigned and kinds[0] == 0 else 1 + kinds[0]][name] = value
    head = quoted(program._text), program._options, " ".join([name for own in lists for name in own])
    targets, *others = [list(own.values()) for own in lists]
    if not program._assigned:
        return as_written(torch.ops.gpu_fuse.run(*head, *others))
    if len(program._outputs) > MOST_ASSIGNING_OUTPUTS:
        cause = f"as an operator, a program that assigns has at most {MOST_ASSIGNING_OUTPUTS} outputs"
        raise mistake(cause, "split it into several programs", LimitError)
    return getattr(torch.ops.gpu_fuse, f"assign{len(program._outputs)}")(*head, targets, *others)


def quoted(text: str) -> str:
    """Inductor copies an operator's arguments, as they are, into comments of the code that it writes."""
    for character in "%\n\r\0\"'\\":
        text = text.replace(character, f"%{ord(character):02X}")
    return text


@functools.lru_cache(maxsize=1024)
def program_of(text: str, options: str) -> Program:
    return Program._restore(unquote(text), options)


def arguments_of(names: str, lists: Sequence[Sequence[Any]]) -> dict[str, Any]:
    return dict(zip(names.split(), (value for values in lists for value in values), strict=True))


def run(text: str, options: str, names: str, *lists: list[Any]) -> list[Any]:
    # The operator has been seen by now, and has its own rule for autograd.
    with torch.no_grad():
        return list(as_tuple(program_of(text, options)._run((), arguments_of(names, lists))))


def outline(text: str, options: str, names: str, *lists: list[Any]) -> list[Any]:
    """Tensors like the results, with no data."""
    program, named = program_of(text, options), arguments_of(names, lists)
    tensors = [value for value in named.values() if isinstance(value, torch.Tensor)]
    sizes = [*(extent for tensor in tensors for extent in tensor.shape), *named.values()]
    symbols = {str(size): size for size in sizes if isinstance(size, torch.SymInt)}

    def results(values: dict[str, int]) -> list[tuple[str, list[Any], bool]]:
        def known(size: Any) -> Any:
            return values.get(str(size)) or int(size) if isinstance(size, torch.SymInt) else size

        def spec(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return str(value.dtype).removeprefix("torch."), [known(extent) for extent in value.shape]
            return known(value)

        return program._outline({name: spec(value) for name, value in named.items()})

    found = with_symbols(results, symbols) or results({})

    def empty(dtype: str, shape: list[Any], is_filtered: bool) -> Any:
        if is_filtered:
            shape = [torch.library.get_ctx().new_dynamic_size(), *shape[1:]]
        return tensors[0].new_empty(shape, dtype=getattr(torch, dtype))

    return [empty(*result) for result in found]


def with_symbols(results: Any, symbols: dict[str, Any]) -> list[tuple[str, list[Any], bool]] | None:
    """The results, if each of their extents is fixed or is one of `symbols`. Otherwise the caller fixes those."""
    if not symbols or any(size.node.hint is None for size in symbols.values()):
        return None
    trials = [{key: size.node.hint for key, size in symbols.items()}]
    trials += [{key: extent + number for number, key in enumerate(symbols)} for extent in PROBED_EXTENTS]
    try:
        tried = [results(trial) for trial in trials]
    except Error:
        return None
    meanings = {tuple(trial[key] for trial in trials): size for key, size in symbols.items()}
    found = []
    for alike in zip(*tried, strict=True):
        extents = list(zip(*(shape for _, shape, _ in alike), strict=True))
        if any(len(set(own)) > 1 and own not in meanings for own in extents):
            return None
        found.append((alike[0][0], [meanings.get(own, own[0]) for own in extents], alike[0][2]))
    return found


def keep_arguments(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
    ctx.text, ctx.options, ctx.names, tensors, *ctx.numbers = inputs
    ctx.save_for_backward(*tensors)


def run_backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    named, tensors = arguments_of(ctx.names, [ctx.saved_tensors, *ctx.numbers]), ctx.names.split()
    wanted = [name for name, is_wanted in zip(tensors, ctx.needs_input_grad[3], strict=False) if is_wanted]
    found = gradients(program_of(ctx.text, ctx.options), named, wanted, cotangents)
    # PyTorch counts an empty list as one of tensors.
    numbers: list[Any] = [None if own else [] for own in ctx.numbers]
    return None, None, None, [found.get(name) for name in tensors[: len(ctx.saved_tensors)]], *numbers


def run_batch(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[list[Any], list[int]]:
    """A call for each entry, since a program's axes count from either end."""
    head, tensors, numbers = arguments[:3], arguments[3], arguments[4:]

    def entry(index: int) -> Any:
        own = [x if axis is None else x.select(axis, index) for x, axis in zip(tensors, axes[3], strict=True)]
        return torch.ops.gpu_fuse.run(*head, own, *numbers)

    results = [torch.stack(alike) for alike in zip(*map(entry, range(info.batch_size)), strict=True)]
    return results, [0] * len(results)


def register() -> None:
    head, rest = "str text, str options, str names", ", ".join(KINDS)
    pure = torch.library.custom_op("gpu_fuse::run", run, mutates_args=(), schema=f"({head}, {rest}) -> Tensor[]")
    pure.register_fake(outline)
    pure.register_autograd(run_backward, setup_context=keep_arguments)
    pure.register_vmap(run_batch)
    for count in range(MOST_ASSIGNING_OUTPUTS + 1):
        returns = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
        assigning = torch.library.custom_op(
            f"gpu_fuse::assign{count}",
            lambda *arguments: as_written(run(*arguments)),
            mutates_args=["targets"],
            schema=f"({head}, Tensor(a!)[] targets, {rest}) -> {returns}",
        )
        assigning.register_fake(lambda *arguments: as_written(outline(*arguments)))


register()
