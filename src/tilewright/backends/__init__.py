"""Where products and stencils run: the CPU, CUDA and OpenCL."""
