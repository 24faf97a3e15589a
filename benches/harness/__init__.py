"""Checks and times cases in gpu-fuse and its peers, and reports the rows. docs/benchmarks.md has the method."""
