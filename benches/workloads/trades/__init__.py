"""Real kernels from cryptography, text, geometry, engineering, statistics, optics and planning.

The rules of `workloads.kernels` hold here too.
"""

from . import (
    chemistry,
    compression,
    control,
    cryptography,
    geometry,
    materials,
    optics,
    planning,
    power,
    statistics,
    text,
)

__all__ = [
    "chemistry",
    "compression",
    "control",
    "cryptography",
    "geometry",
    "materials",
    "optics",
    "planning",
    "power",
    "statistics",
    "text",
]
