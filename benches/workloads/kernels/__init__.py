"""Kernels that people write by hand today, each as a new user would write it in gpu-fuse, beside idiomatic PyTorch.

A kernel with no `lacks` is natural, and its text must stay as it is. One with a `lacks` works round something that is
missing from the language, or has no program. After a change here, run export_kernels.py.
"""

from . import graphs, images, optimisers, pairwise, sampling, science, serving, state_space, tables, training

__all__ = [
    "graphs",
    "images",
    "optimisers",
    "pairwise",
    "sampling",
    "science",
    "serving",
    "state_space",
    "tables",
    "training",
]
