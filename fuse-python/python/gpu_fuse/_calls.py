"""`Program.__call__`. It is Python, so that `torch.compile` can read it."""

import sys
from typing import Any

from ._errors import UnseenError
from ._native import Program


def __call__(self: Program, /, *args: Any, **kwargs: Any) -> Any:
    """Runs the program on its inputs, which go by name."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        from .torch import call_operator

        return call_operator(self, args, kwargs)
    try:
        return self._run(args, kwargs)
    except UnseenError as error:
        refusal = error
    from .torch import call_in_sight

    return call_in_sight(self, args, kwargs, refusal)


Program.__call__ = __call__  # type: ignore[method-assign]
