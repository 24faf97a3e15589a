"""Real kernels from the earth sciences, physics, reinforcement learning, networks, search and insurance.

The rules of `workloads.kernels` hold here too.
"""

from . import geography, insurance, networks, neuroscience, physics, reinforcement, search, seismology

__all__ = ["geography", "insurance", "networks", "neuroscience", "physics", "reinforcement", "search", "seismology"]
