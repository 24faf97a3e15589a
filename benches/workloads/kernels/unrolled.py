"""The language has no loop, so Python writes the iterations out."""

from collections.abc import Callable


def lines(count: int, line: Callable[[int], str]) -> str:
    return "\n".join(map(line, range(count))) + "\n"


def join(count: int, item: Callable[[int], str]) -> str:
    return ", ".join(map(item, range(count)))


def top_rounds(count: int, value: str, length: str, best: str, position: str, fill: str) -> str:
    """Rounds that each find the best of `value` and mask it, giving `v0`, `i0`, `v1`, `i1` and so on."""

    def one(j: int) -> str:
        return (
            f"let v{j} = {best}(rest, axis = -1, keepdims = true); "
            f"let i{j} = {position}(rest, axis = -1, keepdims = true); "
            f"let rest = if column == i{j} {{ {fill} }} else {{ rest }};"
        )

    return f"let column = arange({length}); let rest = {value};\n" + lines(count, one)
