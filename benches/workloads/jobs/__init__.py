"""Whole jobs, each as gpu-fuse programs beside the peers' best forms, in a family for each capability."""

from . import decode, gradients, indices, loops, order, products

__all__ = ["decode", "gradients", "indices", "loops", "order", "products"]
