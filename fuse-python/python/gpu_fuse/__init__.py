"""Write an array expression; get one CUDA kernel on your own PyTorch, JAX, CuPy or NumPy arrays.

>>> import gpu_fuse, numpy
>>> float(gpu_fuse.compile("sum(abs(x))")(x=numpy.array([-1.0, 2.0, -3.0])))
6.0
"""

# The native module looks these up in the middle of calls. A child that was forked while another thread was
# importing one would wait for that import for ever.
from . import _calls, _control, _functions, _libraries, _nvrtc  # noqa: F401
from ._control import *  # noqa: F403
from ._errors import (
    ArgumentError,
    DataError,
    DeviceError,
    DTypeError,
    Error,
    LimitError,
    OutOfMemoryError,
    ParseError,
    ShapeError,
)
from ._functions import *  # noqa: F403
from ._jit import Jitted, jit
from ._native import Array, Program, __version__, compile, synchronize
from ._tracer import Tracer

__all__ = [
    "ArgumentError",
    "Array",
    "DTypeError",
    "DataError",
    "DeviceError",
    "Error",
    "Jitted",
    "LimitError",
    "OutOfMemoryError",
    "ParseError",
    "Program",
    "ShapeError",
    "Tracer",
    "__version__",
    "compile",
    "jit",
    "synchronize",
]
__all__ += _control.__all__
__all__ += _functions.__all__
