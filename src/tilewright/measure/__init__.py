"""Timing and verification. Nothing here depends on the kernels that it judges."""
