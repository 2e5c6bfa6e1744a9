"""Objects and superpoints in point clouds."""

from .point_graph import PointGraph

__all__ = ["PointGraph"]
