"""The CUDA back end. Only `plan`, `guard` and `inventory` work without PyTorch and Triton."""
