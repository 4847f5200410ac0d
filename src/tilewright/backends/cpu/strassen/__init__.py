"""Strassen's algorithm over the packed method, for `arithmetic="fast"`."""
