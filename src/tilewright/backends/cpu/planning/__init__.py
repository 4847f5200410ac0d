"""Decide how to run a product."""
