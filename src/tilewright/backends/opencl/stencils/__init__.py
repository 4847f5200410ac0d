"""Stencils on an OpenCL device. `plan` picks the tiles, `source` writes the kernel, and `launch` runs it."""
