"""The method for large products, as in BLIS: both operands are packed into panels for one micro-kernel."""
