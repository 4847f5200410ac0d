"""Stencils: trace a user's function to one form (`tilewright.backends.expression`), and run it on a back end."""

from tilewright.stencils.iteration import Iterated
from tilewright.stencils.language import index, max, maximum, min, minimum, step, where
from tilewright.stencils.stencil import Stencil, stencil

__all__ = ["Iterated", "Stencil", "index", "max", "maximum", "min", "minimum", "stencil", "step", "where"]
