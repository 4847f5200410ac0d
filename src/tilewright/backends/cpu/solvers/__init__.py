"""Factorisations and what is built on them, each written once for all four types, over the engine."""
