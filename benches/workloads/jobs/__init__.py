"""Whole jobs, each as gpu-fuse programs beside the peers' best forms, in a family for each capability.

Their programs use language that gpu-fuse does not have yet. The report says so for each, until it parses.
"""

from . import decode, gradients, indices, loops, order, products

__all__ = ["decode", "gradients", "indices", "loops", "order", "products"]
