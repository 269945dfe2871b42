"""Problem files and their formulas. JAX is loaded only once a file has been understood."""

from feynkac.files.kinds import template
from feynkac.files.reading import read_problem

__all__ = ["read_problem", "template"]
