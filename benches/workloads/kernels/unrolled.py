"""The language has no loop, so Python writes the iterations out."""

from collections.abc import Callable


def lines(count: int, line: Callable[[int], str]) -> str:
    return "\n".join(map(line, range(count))) + "\n"


def join(count: int, item: Callable[[int], str]) -> str:
    return ", ".join(map(item, range(count)))
