"""Real kernels from signals, medicine, finance, the sciences, graphics and media.

The rules of `workloads.kernels` hold here too.
"""

from . import (
    astronomy,
    audio,
    codecs,
    detection,
    finance,
    genomics,
    medical,
    molecules,
    recommendation,
    rendering,
    robotics,
    weather,
)

__all__ = [
    "astronomy",
    "audio",
    "codecs",
    "detection",
    "finance",
    "genomics",
    "medical",
    "molecules",
    "recommendation",
    "rendering",
    "robotics",
    "weather",
]
