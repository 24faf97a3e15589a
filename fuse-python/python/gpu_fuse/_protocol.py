"""What DLPack leaves unsaid about an array library. src/library.rs is the other half.

Nothing here or in a subclass imports a library that the caller has not imported already.
"""

from typing import Any

from ._errors import ArgumentError, Error

DLPACK_VERSION = (1, 3)


def mistake(cause: str, remedy: str, kind: type[Error] = ArgumentError) -> Error:
    return kind(f"{cause}\nhelp: {remedy}")


class Library:
    """One type of array, from any producer of DLPack. Its results stay `gpu_fuse.Array`s."""

    # Whether a capsule from before DLPack 1, which has no read-only flag, is known to be writable.
    is_writable = False
    # Whether it lacks bf16 and the 8-bit floats, so that a program with such a result must not start.
    lacks_small_floats = False
    # Whether it has `empty` and `cut`, so that results and scratch can come from its allocator.
    allocates = False

    def __init__(self, array_type: type) -> None:
        # Whether each call asks `fault`. For most types only a failed export does, which keeps calls quick.
        self.is_suspect = False

    def fault(self, name: str, array: Any) -> Error | None:
        """Why a program cannot use `array` as the argument `name`, if the library knows a reason."""
        return None

    def explain(self, name: str, array: Any, failure: Exception) -> Error:
        """The error to raise for an argument whose memory could not be taken."""
        if fault := self.fault(name, array):
            return fault
        if isinstance(failure, Error):
            return type(failure)(f"`{name}` cannot be used: {failure}")
        cause = f"`{name}` is a {type(array).__name__} that does not export its memory: {failure}"
        return mistake(cause, "pass a plain, dense array of bools, integers or real floats, on one CPU or CUDA GPU")

    def stream(self, ordinal: int) -> tuple[int, object] | None:
        """The handle of the stream that its work is queued on now, and what keeps that stream alive.

        The latter is None for a stream that someone else may destroy.
        """
        return None

    def export(self, array: Any, stream: int | None) -> object:
        """A capsule whose memory is ready in the order of `stream`."""
        try:
            return array.__dlpack__(stream=stream, max_version=DLPACK_VERSION)
        except TypeError:  # how DLPack says to ask a producer from before version 1
            return array.__dlpack__(stream=stream)

    def adopt(self, result: Any, leader: str, output: int) -> object:
        """Output number `output` as the library's own type. `leader` names the argument that chose that type."""
        return result

    def release_cache(self) -> None:
        """Gives the GPU memory that its allocator holds in reserve back to the driver."""
