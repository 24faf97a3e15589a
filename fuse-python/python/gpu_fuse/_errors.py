"""One exception for each kind of error. Each is also the built-in exception that NumPy would raise."""


class Error(Exception):
    """Any mistake or failure. Its text points at the program, and gives a remedy where there is one."""


class ParseError(Error, ValueError):
    """The program's text is malformed, or names a function or option that does not exist."""


class DTypeError(Error, TypeError):
    """A dtype does not suit its use."""


class ShapeError(Error, ValueError):
    """A shape, axis or slice does not suit its use."""


class LimitError(Error, ValueError):
    """The program or an input is past a stated limit."""


class ArgumentError(Error, TypeError):
    """An argument is missing, unknown, read-only, on the wrong device or overlaps one that is assigned."""


class UnseenError(ArgumentError):
    """PyTorch must see this call, to differentiate it or to trace it. A call that it can see catches this."""


class DataError(Error, ValueError):
    """The data held a bad value: an index out of range, a zero integer divisor."""


class OutOfMemoryError(Error, MemoryError):
    """The device has too little memory."""


class DeviceError(Error, RuntimeError):
    """The driver, NVRTC or the GPU is missing, too old or failed."""
