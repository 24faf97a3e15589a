"""The lists of programs in benches/*.toml, in the format of `fuse bench --suite`. Each list is a family."""

import functools
import json
import math
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from .case import Case, Dims

FOLDER = Path(__file__).parents[1]
LARGE_ELEMENTS = 2**22
# NumPy and eager PyTorch store an array of all m × n pairs for these.
PAIRWISE = {"nearest_centroid", "gaussian_sum"}

Spec = str | float | list[str]
"""An input: a number, the name of an extent, an array such as `f32[m,n] normal`, or a list of arrays."""


@dataclass(frozen=True)
class Entry:
    """One table of a list."""

    program: str
    inputs: dict[str, Spec]
    shapes: list[Dims]

    def without_half_floats(self) -> "Entry":
        """The same with `f32` for the 16-bit floats, which NumPy lacks or is slow with."""
        arrays = {name: re.sub(r"^b?f16", "f32", spec) for name, spec in self.inputs.items() if isinstance(spec, str)}
        return replace(self, inputs=self.inputs | arrays)

    def toml(self, name: str) -> str:
        program = f"'''\n{self.program.strip()}\n'''" if "\n" in self.program else json.dumps(self.program)
        inputs = "".join(f"inputs.{key} = {json.dumps(spec)}\n" for key, spec in self.inputs.items())
        shapes = ", ".join("{" + ", ".join(f"{key} = {dims[key]}" for key in dims) + "}" for dims in self.shapes)
        return f"[{name}]\nprogram = {program}\n{inputs}shapes = [{shapes}]\n"


def families() -> list[str]:
    """The lists that can be timed. kernels.toml has only the dtypes and shapes of its inputs."""
    return sorted({path.stem for path in FOLDER.glob("*.toml")} - {"kernels", "pyproject"})


@functools.cache
def read(family: str) -> dict[str, Entry]:
    return {name: Entry(**table) for name, table in tomllib.loads((FOLDER / f"{family}.toml").read_text()).items()}


def cases(family: str) -> list[Case]:
    return [Case(family, name, dims) for name, entry in read(family).items() for dims in entry.shapes]


def entry(case: Case, device: str) -> Entry:
    """The table that holds `case` alone, as `device` runs it."""
    alone = replace(read(case.family)[case.workload], shapes=[case.dims])
    return alone.without_half_floats() if device == "cpu" else alone


def parse_array(spec: str, dims: Dims) -> tuple[str, list[int], str]:
    """The dtype, shape and fill of an array."""
    dtype, extents, fill = re.split(r"[\[\]]", spec)
    return dtype, [dims.get(name) or int(name) for name in extents.split(",") if name], fill.strip()


def elements(case: Case) -> int:
    """The size of the largest array that a library with no fusion needs."""
    if case.workload in PAIRWISE:
        return case.dims["m"] * case.dims["n"]
    specs = read(case.family)[case.workload].inputs.values()
    shapes = [parse_array(spec, case.dims)[1] for spec in specs if isinstance(spec, str) and "[" in spec]
    return max(map(math.prod, shapes or [list(case.dims.values())]))


def is_large(case: Case) -> bool:
    return elements(case) >= LARGE_ELEMENTS


def shrunk(case: Case, most: int) -> Case:
    """The case with its first long extent halved until it has at most `most` elements. A square case stays square."""
    while elements(case) > most:
        first = next(extent for extent in case.dims.values() if extent > 8)
        case = replace(case, dims={name: size // 2 if size == first else size for name, size in case.dims.items()})
    return case
