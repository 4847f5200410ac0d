"""The methods for small, thin and stacked products, whose kernels read the operands where they lie."""
