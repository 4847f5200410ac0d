"""Level-3 BLAS as thin layers over the engine, and the way into them from C and Fortran."""
