"""Stencils on a CUDA GPU. `plan` picks the tiles, `source` writes the Triton kernel, and `launch` runs it."""
