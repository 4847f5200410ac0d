"""The contraction of two strided tensors, as matrix products on boxes of their indices."""
