"""Products that go through a buffer on their way to C."""
