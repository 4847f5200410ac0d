"""The work behind `tw.linalg` and the gufuncs of `numpy.linalg`: whole stacks of matrices, in any layout."""
