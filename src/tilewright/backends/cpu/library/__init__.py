"""A BLAS library that needs no Python, as `tilewright link` writes it."""
