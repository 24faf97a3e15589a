"""The record of what a function under `jit` does. src/tape.rs plays it to the builder."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from . import _native
from ._protocol import mistake


class Step(NamedTuple):
    """One call of the builder."""

    kind: str
    results: Sequence[int] = ()
    """The numbers that later steps give its results. As an operand, such a number stands alone in a tuple."""
    operands: Sequence[object] = ()
    options: Sequence[tuple[str, object]] = ()
    body: Sequence["Step"] = ()
    """For a loop or a fold: its `parameters`, the steps inside it, and its `return`."""
    line: tuple[str, int, str, int, int] | None = None
    """The user's code for it: the file, the line's number and text, and its first and last columns there."""


def users_line() -> tuple[str, int, str, int, int] | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame is None:
        return None
    info = inspect.getframeinfo(frame)
    if not info.code_context:
        return None
    text = info.code_context[0].rstrip()
    start, end = len(text) - len(text.lstrip()), len(text)
    # Python has columns from 3.11 on, and counts them in bytes.
    positions = getattr(info, "positions", None)
    if positions and positions.col_offset is not None and text.isascii():
        start, end = positions.col_offset, positions.end_col_offset if positions.end_lineno == info.lineno else end
    return info.filename, info.lineno, text, start, end


class Block(NamedTuple):
    """The steps of the function, or of a loop or fold that is open."""

    kind: str
    steps: list[Step]
    models: Sequence[object]
    """For each of its parameters, an operand with that dtype and shape."""


class Trace:
    def __init__(self, inputs: dict[str, Any]) -> None:
        self.inputs = inputs
        """For each input of the program: the number, or the dtype and shape of the array."""
        self.blocks = [Block("function", [], ())]
        self.result_count = 0
        self.asks_for_types = False
        """Whether the function has looked at a dtype or a shape, so that the trace holds only for such arguments."""
        self.pinned: set[str] = set()
        """The scalar inputs that those shapes may depend on."""
        self.changed_views: set[int] = set()
        """The results of `view += x` that have not been written back to the view's array."""

    def record(self, step: Step, results: int = 1) -> Sequence[int]:
        numbers = range(self.result_count, self.result_count + results)
        self.result_count += results
        self.blocks[-1].steps.append(
            step._replace(results=numbers, line=None if step.kind == "input" else users_line())
        )
        return numbers

    @contextmanager
    def block(self, kind: str, models: Sequence[object]) -> Iterator[Block]:
        self.blocks.append(Block(kind, [], models))
        try:
            yield self.blocks[-1]
        finally:
            self.blocks.pop()

    def describe(self, number: int) -> tuple[str, tuple[int, ...] | None]:
        """The dtype and shape of a result, as the checker finds them. A filtered one has no shape yet."""
        steps = [
            Step("same", step.results, block.models) if step.kind == "parameters" else step
            for block in self.blocks
            for step in block.steps
            if step.kind != "break"
        ]
        dtype, shape, pinned = _native.describe([*steps, Step("output", operands=[(number,)])], self.inputs)
        self.asks_for_types = True
        self.pinned.update(pinned)
        return dtype, None if shape is None else tuple(shape)


CURRENT: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current() -> Trace:
    trace = CURRENT.get()
    if trace is None:
        raise mistake("this works only inside a function that is being traced", "decorate it with `@gpu_fuse.jit`")
    return trace
