"""The OpenCL back end. `runtime` finds devices and builds kernels; the plans and generators need no PyOpenCL."""
