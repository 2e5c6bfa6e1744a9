"""Generated data."""

from .synthetic import Rectangles, Voronoi

__all__ = ["Rectangles", "Voronoi"]
