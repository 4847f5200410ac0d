"""What stencils on CUDA and on OpenCL share: host arrays in slabs, many steps, layouts, and finishing reductions."""
