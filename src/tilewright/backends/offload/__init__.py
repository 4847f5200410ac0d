"""What the back ends on devices share: NumPy's rules for a product, and host arrays in blocks or slabs."""
