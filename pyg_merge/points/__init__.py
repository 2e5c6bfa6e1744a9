"""Objects and superpoints in point clouds."""

from .files import CloudFile
from .point_graph import PointGraph

__all__ = ["CloudFile", "PointGraph"]
